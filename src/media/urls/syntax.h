#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quire::media {

// A "%" that no two hexadecimal digits follow stands for itself.
std::string percent_decode(std::string_view text, size_t max_bytes);

}  // namespace quire::media
