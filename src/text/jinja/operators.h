#pragma once

#include "text/jinja/value.h"

namespace quire::text::jinja {

using UnaryOperator = Value (*)(const Value& operand);
using BinaryOperator = Value (*)(const Value& left, const Value& right);
using Relation = bool (*)(const Value& left, const Value& right);

Value logical_not(const Value& operand);
Value negate(const Value& operand);
Value unary_plus(const Value& operand);

Value add(const Value& left, const Value& right);
Value subtract(const Value& left, const Value& right);
Value multiply(const Value& left, const Value& right);
Value divide(const Value& left, const Value& right);
Value floor_divide(const Value& left, const Value& right);
Value modulo(const Value& left, const Value& right);
Value power(const Value& left, const Value& right);
Value concatenate(const Value& left, const Value& right);  // Jinja's ~.

// For ==, !=, <, <=, >, >=, `in` and `not in`. Null for anything else.
Relation find_relation(std::string_view symbol);

}  // namespace quire::text::jinja
