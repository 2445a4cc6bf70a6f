#include "text/jinja/operators.h"

#include <cmath>

#include "text/jinja/comparison.h"
#include "text/jinja/formatting.h"
#include "text/jinja/numbers.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace quire::text::jinja {
namespace {

bool are_integers(const Value& left, const Value& right) {
  return left.is_integer() && right.is_integer();
}

void require_numbers(const Value& left, std::string_view symbol, const Value& right) {
  if (left.is_number() && right.is_number()) return;
  left.require_defined();
  right.require_defined();
  unsupported(fmt::format("{} {} {}", left.type_name(), symbol, right.type_name()));
}

void require_divisible(const Value& left, std::string_view symbol, const Value& right) {
  require_numbers(left, symbol, right);
  if (!right.truth()) throw Fault("division by zero");
}

bool is_list_or_tuple(const Value& value) {
  return value.if_sequence(Sequence::Kind::list) || value.if_sequence(Sequence::Kind::tuple);
}

Value repeated(const Value& value, size_t count) {
  if (const String* string = value.if_string()) {
    return String(repeat(string->text(), count), string->is_markup());
  }
  const std::span<const Value> items = value.if_sequence()->items();
  if (!items.empty()) check_item_count(count);
  const size_t total = items.size() * count;
  check_item_count(total);
  std::vector<Value> result;
  result.reserve(total);
  for (size_t i = 0; i < total; ++i) result.push_back(items[i % items.size()]);
  return Sequence(std::move(result), value.if_sequence()->kind());
}

Integer product(Integer left, Integer right) {
  if (std::abs(static_cast<double>(left) * static_cast<double>(right)) > 0x1p65) {
    unsupported("an integer beyond 64 bits");
  }
  return left * right;
}

// The remainder takes the sign of the divisor.
template <typename Number>
Number floored(Number remainder, Number divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

}  // namespace

Value logical_not(const Value& operand) { return !operand.truth(); }

Value negate(const Value& operand) {
  return operand.is_integer() ? Value(-operand.integer()) : Value(-operand.number());
}

Value unary_plus(const Value& operand) {
  return operand.is_integer() ? Value(operand.integer()) : Value(operand.number());
}

Value add(const Value& left, const Value& right) {
  if (left.if_string() && right.if_string()) {
    const bool markup = left.string().is_markup() || right.string().is_markup();
    return markup ? to_markup(left).followed_by(to_markup(right))
                  : left.string().followed_by(right.string());
  }
  if (is_list_or_tuple(left) && right.if_sequence(left.if_sequence()->kind())) {
    return left.if_sequence()->followed_by(*right.if_sequence());
  }
  require_numbers(left, "+", right);
  if (are_integers(left, right)) return left.integer() + right.integer();
  return left.number() + right.number();
}

Value subtract(const Value& left, const Value& right) {
  require_numbers(left, "-", right);
  if (are_integers(left, right)) return left.integer() - right.integer();
  return left.number() - right.number();
}

Value multiply(const Value& left, const Value& right) {
  const auto repeats = [](const Value& value) {
    return value.if_string() || is_list_or_tuple(value);
  };
  if (repeats(left) && right.is_integer()) return repeated(left, to_count(right));
  if (repeats(right) && left.is_integer()) return repeated(right, to_count(left));
  require_numbers(left, "*", right);
  if (are_integers(left, right)) return product(left.integer(), right.integer());
  return left.number() * right.number();
}

Value divide(const Value& left, const Value& right) {
  require_divisible(left, "/", right);
  if (are_integers(left, right) &&
      std::max(std::abs(left.number()), std::abs(right.number())) >= 0x1p53) {
    return static_cast<double>(static_cast<long double>(left.integer()) / right.integer());
  }
  return left.number() / right.number();
}

Value floor_divide(const Value& left, const Value& right) {
  require_divisible(left, "//", right);
  if (are_integers(left, right)) {
    return (left.integer() - modulo(left, right).integer()) / right.integer();
  }
  // Unlike floor(left / right), this agrees with the remainder: 1 // 0.1 is 9.
  const double remainder = std::fmod(left.number(), right.number());
  double quotient = (left.number() - remainder) / right.number();
  if (floored(remainder, right.number()) != remainder) quotient -= 1;
  if (quotient == 0) return std::copysign(0.0, left.number() / right.number());
  const double whole = std::floor(quotient);
  return quotient - whole > 0.5 ? whole + 1 : whole;
}

Value modulo(const Value& left, const Value& right) {
  if (left.if_string()) return format_percent(left.string(), right);
  require_divisible(left, "%", right);
  if (are_integers(left, right)) return floored(left.integer() % right.integer(), right.integer());
  const double remainder = floored(std::fmod(left.number(), right.number()), right.number());
  return std::copysign(remainder, right.number());
}

Value power(const Value& left, const Value& right) {
  require_numbers(left, "**", right);
  if (are_integers(left, right) && right.integer() >= 0) {
    Integer result = 1;
    Integer square = left.integer();
    for (Integer exponent = right.integer(); exponent > 0; exponent /= 2) {
      if (exponent % 2 == 1) result = product(result, square);
      if (exponent > 1) square = product(square, square);
    }
    return result;
  }
  const double result = std::pow(left.number(), right.number());
  if (!std::isfinite(result) && std::isfinite(left.number()) && std::isfinite(right.number())) {
    unsupported("a power that is not a finite real number");
  }
  return result;
}

Value concatenate(const Value& left, const Value& right) {
  return to_string(left).followed_by(to_string(right)).as_markup(false);
}

Relation find_relation(std::string_view symbol) {
  if (symbol == "==") return equal;
  if (symbol == "!=") return [](const Value& a, const Value& b) { return !equal(a, b); };
  if (symbol == "<") return [](const Value& a, const Value& b) { return order(a, b) < 0; };
  if (symbol == "<=") return [](const Value& a, const Value& b) { return order(a, b) <= 0; };
  if (symbol == ">") return [](const Value& a, const Value& b) { return order(a, b) > 0; };
  if (symbol == ">=") return [](const Value& a, const Value& b) { return order(a, b) >= 0; };
  if (symbol == "in") return [](const Value& a, const Value& b) { return contains(b, a); };
  if (symbol == "not in") return [](const Value& a, const Value& b) { return !contains(b, a); };
  return nullptr;
}

}  // namespace quire::text::jinja
