// What may follow `is`.

#include "text/jinja/builtins.h"
#include "text/jinja/comparison.h"
#include "text/jinja/iteration.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/unicode.h"

namespace quire::text::jinja {
namespace {

bool is_defined(const Value& value) { return !value.is_undefined(); }
bool is_undefined(const Value& value) { return value.is_undefined(); }
bool is_none(const Value& value) { return value.is_none(); }
bool is_boolean(const Value& value) { return value.is_boolean(); }
bool is_true(const Value& value) { return value.is_boolean() && value.truth(); }
bool is_false(const Value& value) { return value.is_boolean() && !value.truth(); }
bool is_integer(const Value& value) { return value.is_integer() && !value.is_boolean(); }
bool is_float(const Value& value) { return value.is_float(); }
bool is_number(const Value& value) { return value.is_number(); }
bool is_string(const Value& value) { return value.if_string() != nullptr; }
bool is_escaped(const Value& value) { return is_string(value) && value.string().is_markup(); }
bool is_mapping(const Value& value) { return value.if_dict() != nullptr; }
bool is_odd(const Value& value) { return equal(modulo(value, 2), 1); }
bool is_even(const Value& value) { return equal(modulo(value, 2), 0); }
bool is_lower_case(const Value& value) { return is_lower(to_text(value)); }
bool is_upper_case(const Value& value) { return is_upper(to_text(value)); }
bool is_filter(const Value& value) {
  return is_string(value) && find_filter(value.text()) != nullptr;
}
bool is_test(const Value& value) { return is_string(value) && find_test(value.text()) != nullptr; }

// Whatever has a length and can be indexed, which Undefined claims too.
bool is_sequence(const Value& value) {
  if (const Sequence* sequence = value.if_sequence()) return !sequence->is_view();
  return is_string(value) || is_mapping(value) || value.is_undefined();
}

bool is_callable(const Value& value) {
  return value.is_undefined() || (value.if_object() && value.if_object()->is_callable());
}

Value is_divisible_by(const Value& subject, const Arguments& arguments) {
  return equal(modulo(subject, arguments.only("num")), 0);
}

Value is_in(const Value& subject, const Arguments& arguments) {
  return contains(arguments.only("seq"), subject);
}

Value is_same_as(const Value& subject, const Arguments& arguments) {
  const Value other = arguments.only("other");
  if (std::string_view(subject.type_name()) != other.type_name() || !equal(subject, other))
    return false;
  if (subject.if_dict()) return subject.if_dict() == other.if_dict();
  const bool is_singleton =
      subject.is_none() || subject.if_object() ||
      (subject.is_integer() && subject.integer() >= -5 && subject.integer() <= 256);
  // Whether other equal values are one object is an accident of Python's implementation.
  if (!is_singleton)
    unsupported(fmt::format("'sameas' between equal {} values", other.type_name()));
  return true;
}

template <char... symbol>
Value is_related(const Value& subject, const Arguments& arguments) {
  static const Relation relation = find_relation(std::string{symbol...});
  return relation(subject, arguments.only("other"));
}

}  // namespace

Builtin find_test(std::string_view name) {
  static const BuiltinTable table = {
      {"boolean", without_arguments<is_boolean>},
      {"callable", without_arguments<is_callable>},
      {"defined", without_arguments<is_defined>},
      {"divisibleby", is_divisible_by},
      {"escaped", without_arguments<is_escaped>},
      {"even", without_arguments<is_even>},
      {"false", without_arguments<is_false>},
      {"filter", without_arguments<is_filter>},
      {"float", without_arguments<is_float>},
      {"in", is_in},
      {"integer", without_arguments<is_integer>},
      {"iterable", without_arguments<is_iterable>},
      {"lower", without_arguments<is_lower_case>},
      {"mapping", without_arguments<is_mapping>},
      {"none", without_arguments<is_none>},
      {"number", without_arguments<is_number>},
      {"odd", without_arguments<is_odd>},
      {"sameas", is_same_as},
      {"sequence", without_arguments<is_sequence>},
      {"string", without_arguments<is_string>},
      {"test", without_arguments<is_test>},
      {"true", without_arguments<is_true>},
      {"undefined", without_arguments<is_undefined>},
      {"upper", without_arguments<is_upper_case>},
      {"==", is_related<'=', '='>},
      {"eq", is_related<'=', '='>},
      {"equalto", is_related<'=', '='>},
      {"!=", is_related<'!', '='>},
      {"ne", is_related<'!', '='>},
      {"<", is_related<'<'>},
      {"lt", is_related<'<'>},
      {"lessthan", is_related<'<'>},
      {"<=", is_related<'<', '='>},
      {"le", is_related<'<', '='>},
      {">", is_related<'>'>},
      {"gt", is_related<'>'>},
      {"greaterthan", is_related<'>'>},
      {">=", is_related<'>', '='>},
      {"ge", is_related<'>', '='>},
  };
  const auto found = table.find(name);
  return found != table.end() ? found->second : nullptr;
}

}  // namespace quire::text::jinja
