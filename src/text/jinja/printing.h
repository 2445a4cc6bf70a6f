#pragma once

#include "text/jinja/value.h"

namespace quire::text::jinja {

// As Python's str() and repr().
std::string to_text(const Value& value);
std::string repr(const Value& value);

// As to_text, but a string stays as it is: shared, and markup if it was.
String to_string(const Value& value);

// Markup as it is, and anything else with its HTML characters escaped.
String to_markup(const Value& value);

// As Python writes a character in a string literal: \xe9, \u20ac or \U0001f600.
std::string escape_character(char32_t character);

}  // namespace quire::text::jinja
