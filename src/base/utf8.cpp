#include "base/utf8.h"

#include <algorithm>

namespace quire::utf8 {

Decoded decode(std::string_view text) {
  using enum Decoded::Status;
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1, valid};
  if (lead < 0xc2 || lead > 0xf4) return {kReplacement, 1, invalid};

  const size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  char32_t code_point = lead & (0x7fU >> size);
  for (size_t i = 1; i < size; ++i) {
    if (i == text.size()) return {kReplacement, i, incomplete};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < low || byte > high) return {kReplacement, i, invalid};
    code_point = code_point << 6 | (byte & 0x3fU);
    low = 0x80;
    high = 0xbf;
  }
  return {code_point, size, valid};
}

void append(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int trailing = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>((0xff80U >> trailing) | (code_point >> (6 * trailing)));
  for (int i = trailing - 1; i >= 0; --i) {
    text += static_cast<char>(0x80U | ((code_point >> (6 * i)) & 0x3fU));
  }
}

bool is_valid(std::string_view text) {
  while (!text.empty()) {
    const Decoded next = decode(text);
    if (next.status != Decoded::Status::valid) return false;
    text.remove_prefix(next.length);
  }
  return true;
}

std::string repair(std::string_view text) {
  std::string repaired;
  repaired.reserve(text.size());
  while (!text.empty()) {
    const Decoded next = decode(text);
    append(repaired, next.code_point);
    text.remove_prefix(next.length);
  }
  return repaired;
}

size_t length(std::string_view text) {
  return text.size() - std::ranges::count_if(text, is_continuation);
}

}  // namespace quire::utf8
