#pragma once

// Python's conversions between numbers and text.

#include "text/jinja/value.h"

namespace quire::text::jinja {

// As int(text, base) and float(text). Empty if the text is not such a number.
std::optional<Integer> parse_integer(std::string_view text, int base);
std::optional<double> parse_float(std::string_view text);

// Rounds towards zero.
Integer to_integer(double number);

// The digits of the magnitude, without a sign.
std::string integer_digits(Integer integer, int base = 10);

// As repr(number).
std::string float_text(double number);

// As printf with the conversion 'e', 'f' or 'g', and its '#' flag if `alternate`.
std::string float_text(double number, char conversion, size_t precision, bool alternate = false);

// Negative integers become 0, or kUnlimited when they stand for a limit.
size_t to_count(const Value& integer);
size_t to_limit(const Value& integer);

}  // namespace quire::text::jinja
