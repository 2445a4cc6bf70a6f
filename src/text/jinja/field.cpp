#include "text/jinja/field.h"

#include <cmath>

#include "base/utf8.h"
#include "text/jinja/numbers.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace quire::text::jinja {
namespace {

std::string lay_out(const Field& field, const std::string& prefix, std::string_view body) {
  const size_t margin = field.width - std::min(field.width, prefix.size() + utf8::length(body));
  if (field.align == '=') return (prefix + repeat(field.fill, margin)).append(body);
  size_t before = field.align == '>' ? margin : 0;
  if (field.align == '^') before = margin / 2;
  return (repeat(field.fill, before) + prefix).append(body) + repeat(field.fill, margin - before);
}

std::string lay_out_number(const Field& field, bool negative, std::string prefix,
                           std::string body) {
  if (field.grouping != 0) {
    if (field.align == '=' && field.fill == "0")
      unsupported("grouping digits that are padded with zeros");
    size_t end = std::min(body.find_first_not_of("0123456789"), body.size());
    for (; end > 3; end -= 3) body.insert(end - 3, 1, field.grouping);
  }
  if (negative || field.sign != '-') prefix.insert(0, 1, negative ? '-' : field.sign);
  const bool capitals = field.type >= 'A' && field.type <= 'Z';
  return capitals ? lay_out(field, to_upper(prefix), to_upper(body)) : lay_out(field, prefix, body);
}

int base_of(char type) {
  if (type == 'x' || type == 'X') return 16;
  if (type == 'o') return 8;
  return type == 'b' ? 2 : 10;
}

std::string float_body(const Field& field, double magnitude) {
  const size_t precision = field.precision.value_or(6);
  if (field.type == '%') return float_text(magnitude * 100, 'f', precision, field.alternate) + '%';
  if (field.type != 0) {
    return float_text(magnitude, static_cast<char>(std::tolower(field.type)), precision,
                      field.alternate);
  }
  if (field.precision || field.alternate) unsupported("a float's format without a type");
  return float_text(magnitude);
}

}  // namespace

std::string format_text(const Field& field, std::string_view text) {
  if (field.precision) text = text.substr(0, byte_offset(text, *field.precision));
  return lay_out(field, "", text);
}

std::string format_integer(const Field& field, Integer integer) {
  if (field.type == 'c') {
    if (integer < 0 || integer > 0x10ffff || (integer >= 0xd800 && integer <= 0xdfff)) {
      throw Fault("the number to format is not a character");
    }
    return lay_out(field, "", encode(std::u32string(1, static_cast<char32_t>(integer))));
  }
  const int base = base_of(field.type);
  if (base != 10 && field.grouping != 0) unsupported("grouping digits that are not decimal");
  return lay_out_number(
      field, integer < 0, field.alternate && base != 10 ? std::string{'0', field.type} : "",
      pad(integer_digits(integer, base), field.precision.value_or(0), Side::left, "0"));
}

std::string format_float(const Field& field, double number) {
  const bool negative = std::signbit(number) && !std::isnan(number);
  return lay_out_number(field, negative, "", float_body(field, std::abs(number)));
}

std::string convert(const Value& value, char conversion) {
  if (conversion == 's') return to_text(value);
  if (conversion == 'r') return repr(value);
  std::string ascii;
  for (const char32_t character : decode(repr(value))) {
    append(ascii, character < 0x80 ? encode({&character, 1}) : escape_character(character));
  }
  return ascii;
}

char take_one_of(std::string_view& text, std::string_view choices) {
  if (text.empty() || choices.find(text[0]) == std::string_view::npos) return 0;
  spend(1);
  const char taken = text[0];
  text.remove_prefix(1);
  return taken;
}

size_t take_number(std::string_view& text) {
  size_t number = 0;
  while (const char digit = take_one_of(text, "0123456789")) {
    number = number * 10 + (digit - '0');
    check_text_size(number);
  }
  return number;
}

}  // namespace quire::text::jinja
