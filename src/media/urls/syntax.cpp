#include "media/urls/syntax.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "base/strings.h"
#include "media/faults.h"

namespace quire::media {
namespace {

// Takes one byte's worth from the text.
char next_byte(std::string_view& text) {
  uint8_t byte = 0;
  const bool is_escape =
      text.size() >= 3 && text[0] == '%' &&
      std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
  if (!is_escape) byte = text[0];
  text.remove_prefix(is_escape ? 3 : 1);
  return static_cast<char>(byte);
}

}  // namespace

std::string percent_decode(std::string_view text, size_t max_bytes) {
  size_t size = 0;
  for (std::string_view rest = text; !rest.empty(); next_byte(rest)) {
    if (++size > max_bytes) throw too_large(max_bytes);
  }
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = next_byte(text);
  return bytes;
}

}  // namespace quire::media
