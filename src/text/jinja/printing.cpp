#include "text/jinja/printing.h"

#include "base/utf8.h"
#include "text/jinja/numbers.h"
#include "text/jinja/strings.h"
#include "text/jinja/unicode.h"

namespace quire::text::jinja {
namespace {

void write_repr(std::string& out, const Value& value);

std::string quoted(std::string_view text) {
  const bool use_double = text.find('\'') != kUnlimited && text.find('"') == kUnlimited;
  const char32_t quote = use_double ? '"' : '\'';
  std::string result;
  utf8::append(result, quote);
  for (const char32_t character : decode(text)) {
    if (character == quote || character == '\\') result += '\\';
    if (is_printable(character)) {
      utf8::append(result, character);
    } else {
      append(result, escape_character(character));
    }
  }
  utf8::append(result, quote);
  return result;
}

void write_sequence(std::string& out, const Sequence& sequence, std::string_view type) {
  if (sequence.kind() == Sequence::Kind::range) unsupported("printing a range");
  const bool tuple = sequence.kind() == Sequence::Kind::tuple;
  if (sequence.is_view()) out.append(type) += '(';
  out += tuple ? '(' : '[';
  for (std::string_view separator; const Value& item : sequence.items()) {
    append(out, std::exchange(separator, ", "));
    write_repr(out, item);
  }
  if (tuple && sequence.items().size() == 1) out += ',';
  out += tuple ? ')' : ']';
  if (sequence.is_view()) out += ')';
}

void write_dict(std::string& out, const Dict& dict) {
  out += '{';
  for (std::string_view separator; const auto& [key, value] : dict.entries()) {
    append(out, std::exchange(separator, ", "));
    write_repr(out, key);
    out += ": ";
    write_repr(out, value);
  }
  out += '}';
}

std::string scalar_repr(const Value& value) {
  if (const String* string = value.if_string()) {
    const std::string text = quoted(string->text());
    return string->is_markup() ? "Markup(" + text + ")" : text;
  }
  if (const Object* object = value.if_object()) return object->repr();
  if (value.is_boolean()) return value.truth() ? "True" : "False";
  if (value.is_float()) return float_text(value.number());
  if (value.is_integer()) return (value.integer() < 0 ? "-" : "") + integer_digits(value.integer());
  return value.type_name();
}

void write_repr(std::string& out, const Value& value) {
  const Nesting nesting;
  if (const Sequence* sequence = value.if_sequence()) {
    write_sequence(out, *sequence, value.type_name());
  } else if (const Dict* dict = value.if_dict()) {
    write_dict(out, *dict);
  } else {
    append(out, scalar_repr(value));
  }
}

}  // namespace

std::string to_text(const Value& value) {
  if (value.if_string()) return std::string(value.text());
  return value.is_undefined() ? "" : repr(value);
}

std::string repr(const Value& value) {
  std::string text;
  write_repr(text, value);
  return text;
}

String to_string(const Value& value) {
  return value.if_string() ? value.string() : String(to_text(value));
}

String to_markup(const Value& value) {
  const String string = to_string(value);
  return string.is_markup() ? string : String(escape_html(string.text()), true);
}

std::string escape_character(char32_t character) {
  if (character == '\n') return "\\n";
  if (character == '\r') return "\\r";
  if (character == '\t') return "\\t";
  const uint32_t code = character;
  if (code <= 0xff) return fmt::format("\\x{:02x}", code);
  return code <= 0xffff ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

}  // namespace quire::text::jinja
