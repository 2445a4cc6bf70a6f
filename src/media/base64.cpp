#include "media/base64.h"

#include <array>
#include <cstdint>

#include "base/error.h"
#include "media/faults.h"

namespace quire::media {
namespace {

// Digits have their values, which are below these.
enum : uint8_t { space = 64, padding = 65, invalid = 66 };

constexpr std::array<uint8_t, 256> kValues = [] {
  std::array<uint8_t, 256> values{};
  values.fill(invalid);
  for (int i = 0; i < 26; ++i) {
    values['A' + i] = i;
    values['a' + i] = 26 + i;
  }
  for (int i = 0; i < 10; ++i) values['0' + i] = 52 + i;
  values['+'] = values['-'] = 62;
  values['/'] = values['_'] = 63;
  values[' '] = values['\t'] = values['\r'] = values['\n'] = values['\f'] = space;
  values['='] = padding;
  return values;
}();

uint8_t value_of(char c) { return kValues[static_cast<uint8_t>(c)]; }

}  // namespace

std::string decode_base64(std::string_view text, size_t max_bytes) {
  while (!text.empty() && (value_of(text.back()) == space || value_of(text.back()) == padding))
    text.remove_suffix(1);
  size_t digits = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const uint8_t value = value_of(text[i]);
    if (value > space) throw Error("its Base64 has a wrong character at offset {}", i);
    digits += value < space ? 1 : 0;
  }
  if (digits * 3 / 4 > max_bytes) throw too_large(max_bytes);
  if (digits % 4 == 1) throw Error("its Base64 is cut short");

  std::string bytes(digits * 3 / 4, '\0');
  char* out = bytes.data();
  uint32_t bits = 0;
  int count = 0;
  for (const char c : text) {
    const uint8_t value = value_of(c);
    if (value == space) continue;
    bits = bits << 6 | value;
    count += 6;
    if (count >= 8) {
      count -= 8;
      *out++ = static_cast<char>(bits >> count);
    }
  }
  return bytes;
}

}  // namespace quire::media
