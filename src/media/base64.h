#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quire::media {

// Takes both alphabets, with or without padding and white space. `max_bytes` limits the result.
std::string decode_base64(std::string_view text, size_t max_bytes);

}  // namespace quire::media
