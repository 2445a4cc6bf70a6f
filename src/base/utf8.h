#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace quire::utf8 {

inline constexpr char32_t kReplacement = 0xfffd;

struct Decoded {
  enum class Status { valid, invalid, incomplete };

  char32_t code_point;  // kReplacement unless valid.
  size_t length;        // Bytes consumed: at least one.
  Status status;
};

// The first character of `text`, which must not be empty. A fault consumes the longest run that
// could have begun a character, as Python and Rust do.
Decoded decode(std::string_view text);

void append(std::string& text, char32_t code_point);

bool is_valid(std::string_view text);

// Replaces each fault with U+FFFD.
std::string repair(std::string_view text);

constexpr bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

// The number of characters in valid text.
size_t length(std::string_view text);

}  // namespace quire::utf8
