#include "text/jinja/field.h"
#include "text/jinja/formatting.h"
#include "text/jinja/numbers.h"
#include "text/jinja/strings.h"

namespace quire::text::jinja {
namespace {

class PercentFormatter {
 public:
  PercentFormatter(std::string_view format, const Value& values) : rest_(format), values_(values) {
    const Sequence* tuple = values.if_sequence(Sequence::Kind::tuple);
    unused_ = tuple != nullptr ? tuple->items() : std::span(&values, 1);
  }

  std::string run() {
    std::string result;
    for (size_t at = 0; (at = rest_.find('%')) != kUnlimited;) {
      append(result, rest_.substr(0, at));
      rest_.remove_prefix(at + 1);
      append(result, take_one_of(rest_, "%") != 0 ? "%" : next_field());
    }
    append(result, rest_);
    if (!unused_.empty() && !could_be_mapping()) throw Fault("the format has too few fields");
    return result;
  }

 private:
  // Python lets anything that can be indexed go unused, but for a tuple or a string.
  bool could_be_mapping() const {
    return values_.if_dict() || values_.is_undefined() ||
           values_.if_sequence(Sequence::Kind::list) || values_.if_sequence(Sequence::Kind::range);
  }

  const Value& next_value() {
    if (unused_.empty()) throw Fault("the format has more fields than there are values");
    return std::exchange(unused_, unused_.subspan(1)).front();
  }

  void read_key() {
    const size_t end = rest_.find(')');
    const Value* value = end == kUnlimited ? nullptr : values_.dict().find(rest_.substr(0, end));
    if (value == nullptr) throw Fault("the format names a key that is missing");
    unused_ = {value, 1};
    rest_.remove_prefix(end + 1);
  }

  Field read_field() {
    Field field;
    while (const char flag = take_one_of(rest_, "-+ #0")) {
      if (flag == '-') field.align = '<';
      if (flag == '0' && field.align != '<') field.align = '=';
      if (flag == '+' || (flag == ' ' && field.sign != '+')) field.sign = flag;
      if (flag == '#') field.alternate = true;
    }
    const Integer width =
        take_one_of(rest_, "*") != 0 ? next_value().integer() : take_number(rest_);
    if (width < 0) field.align = '<';
    field.width = width < 0 ? -width : width;
    if (take_one_of(rest_, ".") != 0) {
      field.precision = take_one_of(rest_, "*") != 0 ? to_count(next_value()) : take_number(rest_);
    }
    take_one_of(rest_, "hlL");
    field.type = take_one_of(rest_, "sracdiuxXoeEfFgG");
    if (field.type == 0) throw Fault("the format has an unknown conversion after %");
    return field;
  }

  std::string next_field() {
    if (take_one_of(rest_, "(") != 0) read_key();
    Field field = read_field();
    const Value& value = next_value();
    const auto is = [&](std::string_view types) { return types.find(field.type) != kUnlimited; };
    if (field.align == '=' && is("srac")) field.align = '>';
    if (field.align == '=') field.fill = "0";
    if (is("sra")) return format_text(field, convert(value, field.type));
    if (is("eEfFgG")) return format_float(field, value.number());
    if (is("c") && value.if_string() && value.string().length() == 1) {
      field.precision.reset();
      return format_text(field, value.text());
    }
    const bool truncates = is("diu") && value.is_float();
    return format_integer(field, truncates ? to_integer(value.number()) : value.integer());
  }

  std::string_view rest_;
  const Value& values_;
  std::span<const Value> unused_;
};

}  // namespace

std::string format_percent(const String& format, const Value& values) {
  if (format.is_markup()) unsupported("formatting a string that is marked safe");
  return PercentFormatter(format.text(), values).run();
}

}  // namespace quire::text::jinja
