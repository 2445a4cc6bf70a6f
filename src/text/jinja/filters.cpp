// The filters for numbers and for any value.

#include <cmath>

#include "text/jinja/access.h"
#include "text/jinja/builtins.h"
#include "text/jinja/iteration.h"
#include "text/jinja/numbers.h"
#include "text/jinja/operators.h"
#include "text/jinja/strings.h"
#include "text/jinja/to_json.h"

namespace quire::text::jinja {
namespace {

Value absolute(const Value& subject) {
  if (subject.is_float()) return std::abs(subject.number());
  return subject.number() < 0 ? negate(subject) : unary_plus(subject);
}

Value attribute(const Value& subject, const Arguments& arguments) {
  return get_attribute_only(subject, arguments.only("name").string());
}

Value with_default(const Value& subject, const Arguments& arguments) {
  const auto [fallback, boolean] = arguments.bind({{"default_value", ""}, {"boolean", false}});
  return subject.is_undefined() || (boolean.truth() && !subject.truth()) ? fallback : subject;
}

std::optional<double> read_float(const Value& value) {
  value.require_defined();
  if (value.if_string()) return parse_float(value.text());
  return value.is_number() ? std::optional(value.number()) : std::nullopt;
}

Value as_float(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.bind({{"default", 0.0}});
  const std::optional<double> number = read_float(subject);
  return number ? *number : fallback;
}

Value as_integer(const Value& subject, const Arguments& arguments) {
  const auto [fallback, base] = arguments.bind({{"default", 0}, {"base", 10}});
  if (subject.is_integer()) return subject.integer();
  const Integer radix = base.is_integer() ? base.integer() : -1;
  if (subject.if_string() && (radix == 0 || (radix >= 2 && radix <= 36))) {
    if (const auto integer = parse_integer(subject.text(), static_cast<int>(radix)))
      return *integer;
  }
  const std::optional<double> number = read_float(subject);
  if (!number || std::isnan(*number) || (subject.if_string() && std::isinf(*number)))
    return fallback;
  return to_integer(*number);
}

Value round_to_nearest(const Value& subject, const Value& precision) {
  if (!precision.is_none() && precision.integer() < 0)
    unsupported("rounding to a negative precision");
  if (subject.is_integer()) return subject.integer();
  if (precision.is_none()) return to_integer(std::nearbyint(subject.number()));
  // Going through decimal text rounds the exact value, not a product that was rounded already.
  return *parse_float(float_text(subject.number(), 'f', to_count(precision)));
}

Value rounded(const Value& subject, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind({{"precision", 0}, {"method", "common"}});
  if (method.text() == "common") return round_to_nearest(subject, precision);
  const bool up = method.text() == "ceil";
  if (!up && method.text() != "floor") throw Fault("the method must be common, ceil or floor");
  const Value scale = power(10, precision);
  const Value scaled = multiply(unary_plus(subject), scale);
  if (scaled.is_integer()) return divide(scaled, scale);
  return divide(to_integer(up ? std::ceil(scaled.number()) : std::floor(scaled.number())), scale);
}

Value file_size(const Value& subject, const Arguments& arguments) {
  const bool binary = arguments.bind({{"binary", false}})[0].truth();
  const std::optional<double> bytes = read_float(subject);
  if (!bytes) subject.reject("a number");
  const double base = binary ? 1024 : 1000;
  if (*bytes == 1) return "1 Byte";
  if (*bytes < base) return concatenate(to_integer(*bytes), " Bytes");
  const std::string_view prefixes = binary ? "KMGTPEZY" : "kMGTPEZY";
  size_t order = 0;
  while (order + 1 < prefixes.size() && *bytes >= std::pow(base, order + 2)) ++order;
  const double amount = base * *bytes / std::pow(base, order + 2);
  return float_text(amount, 'f', 1) + ' ' + prefixes[order] + (binary ? "iB" : "B");
}

// This is transformers' filter. Jinja's own sorts keys and escapes HTML.
Value json(const Value& subject, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] = arguments.bind(
      {{"ensure_ascii", false}, {"indent", None()}, {"separators", None()}, {"sort_keys", false}});
  JsonStyle style{.ensure_ascii = ensure_ascii.truth(), .sort_keys = sort_keys.truth()};
  if (!indent.is_none() && !subject.if_string()) {
    style.indent = indent.if_string() ? std::string(indent.text()) : repeat(" ", to_count(indent));
    style.item_separator = ",";
  }
  if (!separators.is_none()) {
    const std::vector<Value> pair = unpack(separators, 2);
    style.item_separator = pair[0].text();
    style.key_separator = pair[1].text();
  }
  return to_json(subject, style);
}

const BuiltinTable& value_filters() {
  static const BuiltinTable table = {
      {"abs", without_arguments<absolute>},
      {"attr", attribute},
      {"d", with_default},
      {"default", with_default},
      {"filesizeformat", file_size},
      {"float", as_float},
      {"int", as_integer},
      {"round", rounded},
      {"tojson", json},
      {"pprint",
       [](const Value&, const Arguments&) -> Value { unsupported("the filter 'pprint'"); }},
      {"random",
       [](const Value&, const Arguments&) -> Value { unsupported("the filter 'random'"); }},
      {"striptags",
       [](const Value&, const Arguments&) -> Value { unsupported("the filter 'striptags'"); }},
      {"urlize",
       [](const Value&, const Arguments&) -> Value { unsupported("the filter 'urlize'"); }},
      {"wordwrap",
       [](const Value&, const Arguments&) -> Value { unsupported("the filter 'wordwrap'"); }},
  };
  return table;
}

}  // namespace

Builtin find_filter(std::string_view name) {
  for (const BuiltinTable* table : {&value_filters(), &text_filters(), &sequence_filters()}) {
    if (const auto found = table->find(name); found != table->end()) return found->second;
  }
  return nullptr;
}

}  // namespace quire::text::jinja
