#include "base/utf8.h"
#include "text/jinja/access.h"
#include "text/jinja/field.h"
#include "text/jinja/formatting.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace quire::text::jinja {
namespace {

constexpr std::string_view kAlignments = "<>^=";

[[noreturn]] void malformed() { throw Fault("the format is malformed"); }

bool is_numeral(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == kUnlimited;
}

std::string_view take_until(std::string_view& text, std::string_view stops) {
  const std::string_view taken = text.substr(0, text.find_first_of(stops));
  spend(taken.size() / 4);
  text.remove_prefix(taken.size());
  return taken;
}

// [[fill]align][sign][#][0][width][grouping][.precision][type]
Field read_field(std::string_view spec, bool numeric) {
  Field field;
  const size_t first = utf8::decode(spec).length;
  const bool has_fill = first < spec.size() && kAlignments.find(spec[first]) != kUnlimited;
  if (has_fill) field.fill = std::exchange(spec, spec.substr(first)).substr(0, first);
  field.align = take_one_of(spec, kAlignments);
  if (const char sign = take_one_of(spec, numeric ? "+- " : "")) field.sign = sign;
  field.alternate = take_one_of(spec, numeric ? "#" : "") != 0;
  if (!has_fill && take_one_of(spec, "0") != 0) {
    field.fill = "0";
    if (numeric && field.align == 0) field.align = '=';
  }
  if (field.align == 0) field.align = numeric ? '>' : '<';
  field.width = take_number(spec);
  field.grouping = take_one_of(spec, numeric ? ",_" : "");
  if (take_one_of(spec, ".") != 0) {
    if (!is_numeral(spec.substr(0, 1))) malformed();
    field.precision = take_number(spec);
  }
  field.type = take_one_of(spec, numeric ? "bcdoxXeEfFgG%" : "s");
  if (!spec.empty() || (!numeric && field.align == '=')) unsupported("this format specification");
  return field;
}

std::string format_value(const Value& value, std::string_view spec) {
  if (spec.empty()) return to_text(value);
  const Field field = read_field(spec, value.is_number());
  if (!value.is_number()) return format_text(field, value.text());
  const bool integral = field.type == 0 ? value.is_integer()
                                        : std::string_view("bcdoxX").find(field.type) != kUnlimited;
  if (!integral) return format_float(field, value.number());
  if (field.precision) throw Fault("an integer's format cannot have a precision");
  return format_integer(field, value.integer());
}

class BraceFormatter {
 public:
  explicit BraceFormatter(const Arguments& arguments) : arguments_(arguments) {}

  std::string run(std::string_view format) {
    const Nesting nesting;
    std::string result;
    for (append(result, take_until(format, "{}")); !format.empty();
         append(result, take_until(format, "{}"))) {
      const char brace = take_one_of(format, "{}");
      if (take_one_of(format, {&brace, 1}) != 0) {
        result += brace;
      } else if (brace == '{') {
        append(result, next_field(format));
      } else {
        malformed();
      }
    }
    return result;
  }

 private:
  std::string next_field(std::string_view& format) {
    Value value = argument(take_until(format, ".[!:}"));
    while (const char step = take_one_of(format, ".[")) {
      std::string_view key = take_until(format, step == '.' ? ".[!:}" : "]");
      if (key.empty() || (step == '[' && take_one_of(format, "]") == 0)) malformed();
      value = step == '.' ? get_attribute(value, String(std::string(key)))
                          : get_item(value, is_numeral(key) ? Value(take_number(key)) : Value(key));
    }
    if (take_one_of(format, "!") != 0) {
      const char conversion = take_one_of(format, "sra");
      if (conversion == 0) malformed();
      value = convert(value, conversion);
    }
    const std::string spec = take_one_of(format, ":") != 0 ? run(take_spec(format)) : "";
    if (take_one_of(format, "}") == 0) malformed();
    return format_value(value, spec);
  }

  // A specification may hold fields of its own.
  static std::string_view take_spec(std::string_view& format) {
    size_t end = 0;
    for (int depth = 1; end < format.size(); ++end) {
      if (format[end] == '{') ++depth;
      if (format[end] == '}' && --depth == 0) break;
    }
    spend(end / 4);
    return std::exchange(format, format.substr(end)).substr(0, end);
  }

  Value argument(std::string_view name) {
    if (!name.empty() && !is_numeral(name)) {
      if (const Value* value = arguments_.keyword(name)) return *value;
      throw Fault("the format names '{}', which is not given", name);
    }
    numbered_ |= !name.empty();
    const size_t position = name.empty() ? automatic_++ : take_number(name);
    if (numbered_ && automatic_ > 0) throw Fault("the format numbers only some of its fields");
    if (position >= arguments_.positional.size()) {
      throw Fault("the format has more fields than there are values");
    }
    return arguments_.positional[position];
  }

  const Arguments& arguments_;
  size_t automatic_ = 0;
  bool numbered_ = false;
};

}  // namespace

std::string format_braces(std::string_view format, const Arguments& arguments) {
  return BraceFormatter(arguments).run(format);
}

}  // namespace quire::text::jinja
