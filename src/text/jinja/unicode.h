#pragma once

// Characters and letter case, by Python's rules. All text is valid UTF-8.

#include <optional>
#include <string>
#include <string_view>

namespace quire::text::jinja {

std::u32string decode(std::string_view text);
std::string encode(std::u32string_view characters);

// Where a character begins, or the size of the text if it has no such character.
size_t byte_offset(std::string_view text, size_t character);

bool is_space(char32_t character);
bool is_line_break(char32_t character);
bool is_printable(char32_t character);
bool is_letter(char32_t character);
bool is_alphanumeric(char32_t character);
bool is_decimal(char32_t character);
bool is_digit(char32_t character);
std::optional<int> decimal_value(char32_t character);

std::string to_lower(std::string_view text);
std::string to_upper(std::string_view text);
std::string to_title(std::string_view text);
std::string capitalize(std::string_view text);
std::string swap_case(std::string_view text);
std::string fold_case(std::string_view text);

bool is_lower(std::string_view text);
bool is_upper(std::string_view text);
bool is_title(std::string_view text);

}  // namespace quire::text::jinja
