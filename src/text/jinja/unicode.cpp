#include "text/jinja/unicode.h"

#include <algorithm>
#include <array>
#include <span>

#include <utf8proc.h>

#include "base/utf8.h"
#include "text/jinja/budget.h"
#include "text/jinja/fault.h"

namespace quire::text::jinja {
namespace {

struct Range {
  char32_t first;
  char32_t last;
};

// Unicode properties that utf8proc does not carry.
constexpr Range kOtherLowercase[] = {
    {0xaa, 0xaa},       {0xba, 0xba},      {0x2b0, 0x2b8},   {0x2c0, 0x2c1},   {0x2e0, 0x2e4},
    {0x345, 0x345},     {0x37a, 0x37a},    {0x1d2c, 0x1d6a}, {0x1d78, 0x1d78}, {0x1d9b, 0x1dbf},
    {0x2071, 0x2071},   {0x207f, 0x207f},  {0x2090, 0x209c}, {0x2170, 0x217f}, {0x24d0, 0x24e9},
    {0x2c7c, 0x2c7d},   {0xa69c, 0xa69d},  {0xa770, 0xa770}, {0xa7f8, 0xa7f9}, {0xab5c, 0xab5f},
    {0x10780, 0x10780}, {0x10783, 0x107ba}};
constexpr Range kOtherUppercase[] = {
    {0x2160, 0x216f}, {0x24b6, 0x24cf}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};
constexpr std::u32string_view kWordPunctuation =
    U"'.:\u00b7\u0387\u055f\u05f4\u2018\u2019\u2024\u2027\ufe13\ufe52\ufe55\uff07\uff0e\uff1a";

constexpr char32_t kSharpS = 0xdf;
constexpr char32_t kDottedCapitalI = 0x130;
constexpr char32_t kIotaSubscript = 0x345;
constexpr char32_t kCapitalSigma = 0x3a3;
constexpr char32_t kIota = 0x3b9;
constexpr char32_t kFinalSigma = 0x3c2;

bool within(std::span<const Range> ranges, char32_t character) {
  return character > 0x7f && std::ranges::any_of(ranges, [&](const Range& range) {
           return range.first <= character && character <= range.last;
         });
}

utf8proc_category_t category(char32_t character) { return utf8proc_category(character); }

bool is_lowercase(char32_t character) {
  return category(character) == UTF8PROC_CATEGORY_LL || within(kOtherLowercase, character);
}

bool is_uppercase(char32_t character) {
  return category(character) == UTF8PROC_CATEGORY_LU || within(kOtherUppercase, character);
}

bool is_titlecase(char32_t character) { return category(character) == UTF8PROC_CATEGORY_LT; }

bool is_cased(char32_t character) {
  return is_lowercase(character) || is_uppercase(character) || is_titlecase(character);
}

bool is_case_ignorable(char32_t character) {
  const utf8proc_category_t kind = category(character);
  return kind == UTF8PROC_CATEGORY_MN || kind == UTF8PROC_CATEGORY_ME ||
         kind == UTF8PROC_CATEGORY_CF || kind == UTF8PROC_CATEGORY_LM ||
         kind == UTF8PROC_CATEGORY_SK || kWordPunctuation.find(character) != std::u32string::npos;
}

std::u32string folded(char32_t character) {
  std::array<utf8proc_int32_t, 4> result{};
  const auto count =
      utf8proc_decompose_char(character, result.data(), result.size(), UTF8PROC_CASEFOLD, nullptr);
  return {result.begin(), result.begin() + count};
}

bool ends_word(std::u32string_view text, size_t position) {
  size_t before = position;
  while (before > 0 && is_case_ignorable(text[before - 1])) --before;
  size_t after = position + 1;
  while (after < text.size() && is_case_ignorable(text[after])) ++after;
  return before > 0 && is_cased(text[before - 1]) &&
         (after == text.size() || !is_cased(text[after]));
}

std::u32string lower_at(std::u32string_view text, size_t position) {
  const char32_t character = text[position];
  if (character == kDottedCapitalI) return folded(character);
  if (character == kCapitalSigma && ends_word(text, position)) return {kFinalSigma};
  return {static_cast<char32_t>(utf8proc_tolower(character))};
}

// A letter whose capital is several letters, such as a ligature, folds to those same letters.
std::u32string upper_at(std::u32string_view text, size_t position) {
  if (is_uppercase(text[position])) return {text[position]};
  std::u32string letters = folded(text[position]);
  if (letters.size() == 1) letters[0] = text[position];
  for (char32_t& letter : letters) letter = utf8proc_toupper(letter);
  return letters;
}

std::u32string title_at(std::u32string_view text, size_t position) {
  const char32_t character = text[position];
  const char32_t simple = utf8proc_totitle(character);
  std::u32string letters = folded(character);
  const bool expands = letters.size() > 1 && is_lowercase(character) && simple == character;
  if (!expands && character != kSharpS) return {simple};
  char32_t& first = is_cased(letters[0]) ? letters[0] : letters[1];
  first = utf8proc_toupper(first);
  if (letters.back() == kIota) letters.back() = kIotaSubscript;
  return letters;
}

std::string map_case(std::string_view text,
                     std::u32string (*convert)(std::u32string_view, size_t)) {
  const std::u32string characters = decode(text);
  spend(characters.size() * 2);
  std::string result;
  for (size_t i = 0; i < characters.size(); ++i) {
    for (const char32_t character : convert(characters, i)) utf8::append(result, character);
  }
  return result;
}

bool is_all_one_case(std::string_view text, bool (*has_case)(char32_t)) {
  const std::u32string characters = decode(text);
  return std::ranges::any_of(characters, has_case) &&
         std::ranges::all_of(characters, [&](char32_t c) { return has_case(c) || !is_cased(c); });
}

}  // namespace

std::u32string decode(std::string_view text) {
  spend(text.size());
  std::u32string characters;
  while (!text.empty()) {
    const utf8::Decoded decoded = utf8::decode(text);
    characters += decoded.code_point;
    text.remove_prefix(decoded.length);
  }
  return characters;
}

std::string encode(std::u32string_view characters) {
  std::string text;
  for (const char32_t character : characters) utf8::append(text, character);
  return text;
}

size_t byte_offset(std::string_view text, size_t character) {
  size_t offset = 0;
  for (; offset < text.size(); ++offset) {
    if (!utf8::is_continuation(text[offset]) && character-- == 0) break;
  }
  spend(offset / 8);
  return offset;
}

bool is_space(char32_t character) {
  return is_line_break(character) || character == '\t' || character == 0x1f ||
         category(character) == UTF8PROC_CATEGORY_ZS;
}

bool is_line_break(char32_t character) {
  return (character >= '\n' && character <= '\r') || (character >= 0x1c && character <= 0x1e) ||
         character == 0x85 || character == 0x2028 || character == 0x2029;
}

bool is_printable(char32_t character) {
  const utf8proc_category_t kind = category(character);
  return character == ' ' || (kind != UTF8PROC_CATEGORY_CN && kind < UTF8PROC_CATEGORY_ZS);
}

bool is_letter(char32_t character) {
  return category(character) >= UTF8PROC_CATEGORY_LU && category(character) <= UTF8PROC_CATEGORY_LO;
}

bool is_alphanumeric(char32_t character) {
  const utf8proc_category_t kind = category(character);
  return is_letter(character) || (kind >= UTF8PROC_CATEGORY_ND && kind <= UTF8PROC_CATEGORY_NO);
}

bool is_decimal(char32_t character) { return category(character) == UTF8PROC_CATEGORY_ND; }

bool is_digit(char32_t character) {
  if (category(character) == UTF8PROC_CATEGORY_NO) unsupported("isdigit on a numeric symbol");
  return is_decimal(character);
}

// Unicode keeps each set of decimal digits together, from zero to nine.
std::optional<int> decimal_value(char32_t character) {
  if (!is_decimal(character)) return std::nullopt;
  int earlier = 0;
  while (is_decimal(character - earlier - 1)) ++earlier;
  return earlier % 10;
}

std::string to_lower(std::string_view text) { return map_case(text, lower_at); }

std::string to_upper(std::string_view text) { return map_case(text, upper_at); }

std::string to_title(std::string_view text) {
  return map_case(text, [](std::u32string_view all, size_t i) {
    return i > 0 && is_cased(all[i - 1]) ? lower_at(all, i) : title_at(all, i);
  });
}

std::string capitalize(std::string_view text) {
  return map_case(text, [](std::u32string_view all, size_t i) {
    return i > 0 ? lower_at(all, i) : title_at(all, i);
  });
}

std::string swap_case(std::string_view text) {
  return map_case(text, [](std::u32string_view all, size_t i) {
    if (is_uppercase(all[i])) return lower_at(all, i);
    return is_lowercase(all[i]) ? upper_at(all, i) : std::u32string{all[i]};
  });
}

std::string fold_case(std::string_view text) {
  return map_case(text, [](std::u32string_view all, size_t i) { return folded(all[i]); });
}

bool is_lower(std::string_view text) { return is_all_one_case(text, is_lowercase); }

bool is_upper(std::string_view text) { return is_all_one_case(text, is_uppercase); }

bool is_title(std::string_view text) {
  bool in_word = false;
  bool any_word = false;
  for (const char32_t character : decode(text)) {
    const bool cased = is_cased(character);
    if (cased && is_lowercase(character) != in_word) return false;
    in_word = cased;
    any_word |= cased;
  }
  return any_word;
}

}  // namespace quire::text::jinja
