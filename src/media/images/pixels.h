#pragma once

#include <cstdint>

#include "media/image.h"

namespace quire::media {

// To be called before memory is taken.
void check_size(Size size, int64_t max_pixels);

Image black_image(Size size);

// `rgb` may be where `rgba` is.
void lay_over_white(const uint8_t* rgba, int64_t pixels, uint8_t* rgb);

}  // namespace quire::media
