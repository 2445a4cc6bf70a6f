#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quire::media {

// A "%" that no two hexadecimal digits follow stands for itself.
std::string percent_decode(std::string_view text, size_t max_bytes);

// "image/png" from "Image/PNG; a=b". Empty if that is not a MIME type.
std::string mime_type(std::string_view text);

}  // namespace quire::media
