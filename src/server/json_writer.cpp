#include "server/json_writer.h"

#include <algorithm>
#include <array>
#include <charconv>

#include <fmt/core.h>

#include "base/utf8.h"

namespace quire::server {
namespace {

bool is_plain(char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; }

// Python's splitlines() takes the last three for line breaks, and clients split streams with it.
bool needs_code(char32_t c) { return c < ' ' || c == 0x85 || c == 0x2028 || c == 0x2029; }

void append_escaped(std::string& out, char32_t character) {
  if (character == '"' || character == '\\') {
    out += '\\';
    out += static_cast<char>(character);
  } else if (character == '\n') {
    out += "\\n";
  } else if (needs_code(character)) {
    out += fmt::format("\\u{:04x}", static_cast<uint32_t>(character));
  } else {
    utf8::append(out, character);
  }
}

template <typename Number>
std::string_view digits_of(Number number, std::array<char, 32>& buffer) {
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), number).ptr};
}

}  // namespace

void JsonWriter::value(std::string_view text) {
  literal("\"");
  while (!text.empty()) {
    const size_t plain = std::ranges::find_if_not(text, is_plain) - text.begin();
    out_ += text.substr(0, plain);
    text.remove_prefix(plain);
    if (text.empty()) break;
    const utf8::Decoded next = utf8::decode(text);
    append_escaped(out_, next.code_point);
    text.remove_prefix(next.length);
  }
  out_ += '"';
}

void JsonWriter::value(double number) {
  std::array<char, 32> buffer;
  const std::string_view digits = digits_of(number, buffer);
  literal(digits);
  if (digits.find_first_of(".e") == std::string_view::npos) out_ += ".0";
}

void JsonWriter::integer(int64_t number) {
  std::array<char, 32> buffer;
  literal(digits_of(number, buffer));
}

JsonWriter& JsonWriter::key(std::string_view name) {
  value(name);
  out_ += ':';
  return *this;
}

void JsonWriter::literal(std::string_view text) {
  const char last = out_.empty() ? '[' : out_.back();
  if (last != '[' && last != '{' && last != ':') out_ += ',';
  out_ += text;
}

}  // namespace quire::server
