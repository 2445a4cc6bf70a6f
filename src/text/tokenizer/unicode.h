#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/utf8.h"

// Every text here is valid UTF-8.
namespace quire::text::tokenizer {

constexpr bool is_ascii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

struct Character {
  char32_t code_point;
  std::string_view text;
};

inline Character first_character(std::string_view text) {
  if (is_ascii(text.front())) return {static_cast<char32_t>(text.front()), text.substr(0, 1)};
  const utf8::Decoded decoded = utf8::decode(text);
  return {decoded.code_point, text.substr(0, decoded.length)};
}

inline Character last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (utf8::is_continuation(text[start])) --start;
  return first_character(text.substr(start));
}

template <typename Visit>
void for_each_character(std::string_view text, Visit visit) {
  while (!text.empty()) {
    const Character next = first_character(text);
    visit(next);
    text.remove_prefix(next.text.size());
  }
}

// A general category. Only equality and kUnassigned have meaning outside unicode.cpp.
enum class Category : uint8_t {};
inline constexpr Category kUnassigned{0};
Category category(char32_t code_point);

bool is_whitespace(char32_t code_point);
bool is_number(char32_t code_point);
bool is_mark(char32_t code_point);

// These three go by Unicode 8, as they do in the tokenizers library.
// Includes the ASCII symbols, such as $ and +.
bool is_punctuation(char32_t code_point);
bool is_nonspacing_mark(char32_t code_point);
// Includes format characters and those for private use.
bool is_control(char32_t code_point);

// An extended grapheme cluster. `text` must not be empty.
std::string_view first_grapheme(std::string_view text);

std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

std::string lowercase(std::string_view text);

enum class NormalForm { nfc, nfd, nfkc, nfkd };
std::string normalize(std::string_view text, NormalForm form);

}  // namespace quire::text::tokenizer
