#pragma once

// What the % operator and str.format share: the layout of one field.

#include "text/jinja/value.h"

namespace quire::text::jinja {

struct Field {
  std::string fill = " ";
  char align = '>';  // One of < > ^, or = for padding between the sign and the digits.
  char sign = '-';   // One of + - and space.
  bool alternate = false;
  size_t width = 0;
  char grouping = 0;
  std::optional<size_t> precision;
  char type = 0;
};

std::string format_text(const Field& field, std::string_view text);
std::string format_integer(const Field& field, Integer integer);
std::string format_float(const Field& field, double number);

// str, repr or ascii, for the conversions s, r and a.
std::string convert(const Value& value, char conversion);

// Removes the first character if it is one of `choices`, and returns it. Otherwise returns 0.
char take_one_of(std::string_view& text, std::string_view choices);

// Removes leading digits. None make 0.
size_t take_number(std::string_view& text);

}  // namespace quire::text::jinja
