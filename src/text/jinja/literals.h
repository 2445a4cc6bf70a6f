#pragma once

// The lexer's reading of names, numbers and strings. Each size is that of the literal at the start
// of `text`, or 0 if there is none.

#include <string>
#include <string_view>

namespace quire::text::jinja {

size_t name_size(std::string_view text);
size_t integer_size(std::string_view text);
size_t real_size(std::string_view text);
size_t string_size(std::string_view text);

// The value of a string literal's text between its quotes.
std::string unescape(std::string_view text);

}  // namespace quire::text::jinja
