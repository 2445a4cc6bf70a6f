#include "text/tokenizer/byte_level.h"

#include <array>
#include <cstdint>

#include "text/tokenizer/unicode.h"

namespace quire::text::tokenizer {
namespace {

// Printable Latin-1 stands for itself. The other bytes take the characters from U+0100 on.
constexpr auto kCharacterOfByte = [] {
  std::array<char16_t, 256> table{};
  char16_t spare = 0x100;
  for (char16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    table[byte] = printable ? byte : spare++;
  }
  return table;
}();

constexpr int16_t kNoByte = -1;
constexpr auto kByteOfCharacter = [] {
  std::array<int16_t, 512> table{};
  table.fill(kNoByte);
  for (int16_t byte = 0; byte < 256; ++byte) table[kCharacterOfByte[byte]] = byte;
  return table;
}();

}  // namespace

std::string spell_bytes(std::string_view bytes) {
  std::string spelling;
  for (const char byte : bytes) {
    const char16_t character = kCharacterOfByte[static_cast<unsigned char>(byte)];
    if (character < 0x80) {
      spelling += byte;
    } else {
      utf8::append(spelling, character);
    }
  }
  return spelling;
}

std::optional<std::string> unspell_bytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const auto [code_point, text] = first_character(spelling);
    if (code_point >= kByteOfCharacter.size() || kByteOfCharacter[code_point] == kNoByte) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kByteOfCharacter[code_point]);
    spelling.remove_prefix(text.size());
  }
  return bytes;
}

}  // namespace quire::text::tokenizer
