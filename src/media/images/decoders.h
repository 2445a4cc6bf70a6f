#pragma once

#include <cstdint>
#include <string_view>

#include "media/image.h"

namespace quire::media {

Image decode_jpeg(std::string_view file, int64_t max_pixels);
Image decode_png(std::string_view file, int64_t max_pixels);
Image decode_webp(std::string_view file, int64_t max_pixels);

}  // namespace quire::media
