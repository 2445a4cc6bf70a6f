#include "text/jinja/literals.h"

#include <algorithm>
#include <charconv>

#include "base/utf8.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace quire::text::jinja {
namespace {

constexpr std::string_view kOctal = "01234567";
constexpr std::string_view kDecimal = "0123456789";
constexpr std::string_view kHexadecimal = "0123456789abcdefABCDEF";

bool has_at(std::string_view text, size_t position, std::string_view choices) {
  return position < text.size() && choices.find(text[position]) != std::string_view::npos;
}

// Each digit may have one underscore before it.
size_t skip_digits(std::string_view text, size_t position, std::string_view digits) {
  while (true) {
    const size_t next = position + (has_at(text, position, "_") ? 1 : 0);
    if (!has_at(text, next, digits)) return position;
    position = next + 1;
  }
}

char32_t take_code(std::string_view& text, size_t digits, int base) {
  uint32_t code = 0;
  const char* end = text.data() + std::min(digits, text.size());
  if (digits > text.size() || std::from_chars(text.data(), end, code, base).ptr != end) {
    throw Fault("an escape in a string has too few digits");
  }
  if (code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff)) {
    throw Fault("an escape in a string is not a character");
  }
  text.remove_prefix(digits);
  return code;
}

// `text` starts after the backslash.
void take_escape(std::string_view& text, std::string& result) {
  constexpr std::string_view kLetters = "\\'\"abfnrtv";
  constexpr std::string_view kCharacters = "\\'\"\a\b\f\n\r\t\v";
  if (has_at(text, 0, kOctal)) {
    const size_t digits =
        std::min({text.substr(0, 3).find_first_not_of(kOctal), text.size(), size_t{3}});
    utf8::append(result, take_code(text, digits, 8));
    return;
  }
  const utf8::Decoded escaped = utf8::decode(text);
  const char letter = text[0];
  text.remove_prefix(escaped.length);
  if (letter == 'N') unsupported("the escape \\N");
  if (letter == 'x' || letter == 'u' || letter == 'U') {
    utf8::append(result, take_code(text, letter == 'x' ? 2 : (letter == 'u' ? 4 : 8), 16));
  } else if (const size_t known = kLetters.find(letter); known != std::string_view::npos) {
    result += kCharacters[known];
  } else if (escaped.length > 1) {
    result += escape_character(escaped.code_point);  // Jinja decodes escapes by way of ASCII.
  } else if (letter != '\n') {
    result += {'\\', letter};
  }
}

}  // namespace

size_t name_size(std::string_view text) {
  size_t size = 0;
  while (size < text.size()) {
    const utf8::Decoded next = utf8::decode(text.substr(size));
    const char32_t character = next.code_point;
    if (!is_letter(character) && character != '_' && (size == 0 || !is_decimal(character))) break;
    size += next.length;
  }
  return size;
}

size_t integer_size(std::string_view text) {
  if (!has_at(text, 0, kDecimal)) return 0;
  if (text[0] != '0') return skip_digits(text, 0, kDecimal);
  std::string_view digits;
  if (has_at(text, 1, "bB")) digits = "01";
  if (has_at(text, 1, "oO")) digits = kOctal;
  if (has_at(text, 1, "xX")) digits = kHexadecimal;
  const size_t prefixed = skip_digits(text, 2, digits);
  return prefixed > 2 ? prefixed : skip_digits(text, 0, "0");
}

size_t real_size(std::string_view text) {
  if (!has_at(text, 0, kDecimal)) return 0;
  const size_t whole = skip_digits(text, 0, kDecimal);
  size_t end = whole;
  if (has_at(text, end, ".") && has_at(text, end + 1, kDecimal)) {
    end = skip_digits(text, end + 1, kDecimal);
  }
  const size_t exponent = end + (has_at(text, end + 1, "+-") ? 2 : 1);
  if (has_at(text, end, "eE") && has_at(text, exponent, kDecimal)) {
    end = skip_digits(text, exponent, kDecimal);
  }
  return end > whole ? end : 0;
}

size_t string_size(std::string_view text) {
  if (!has_at(text, 0, "'\"")) return 0;
  for (size_t i = 1; i < text.size(); i += text[i] == '\\' ? 2 : 1) {
    if (text[i] == text[0]) return i + 1;
  }
  throw Fault("a string has no closing quote");
}

std::string unescape(std::string_view text) {
  std::string result;
  for (size_t at = 0; (at = text.find('\\')) != std::string_view::npos;) {
    result += text.substr(0, at);
    text.remove_prefix(at + 1);
    take_escape(text, result);
  }
  return result.append(text);
}

}  // namespace quire::text::jinja
