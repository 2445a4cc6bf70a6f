#include "text/grammar/source.h"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace quire::text::grammar {
namespace {

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

bool is_name_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '-';
}

std::string_view take_name(std::string_view& text) {
  const std::string_view name(text.begin(), std::ranges::find_if_not(text, is_name_character));
  text.remove_prefix(name.size());
  return name;
}

// The name that a line defines, if `sign` follows it.
std::string_view defined_name(std::string_view line, std::string_view sign) {
  line = trim(line);
  if (line.starts_with('?') || line.starts_with('!')) line.remove_prefix(1);
  const std::string_view name = take_name(line);
  if (line.starts_with('[')) line.remove_prefix(std::min(line.find(']'), line.size() - 1) + 1);
  return trim(line).starts_with(sign) ? name : std::string_view();
}

}  // namespace

Source one_of(std::span<const std::string> choices) {
  std::string text = "root ::= ";
  for (const std::string& choice : choices) {
    text += &choice == choices.data() ? "\"" : " | \"";
    for (const char c : choice) {
      if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ') {
        fmt::format_to(std::back_inserter(text), "\\u{:04x}", static_cast<int>(c));
      } else {
        text += c;
      }
    }
    text += '"';
  }
  return {Source::Syntax::ebnf, std::move(text)};
}

Source from_rules(std::string text) {
  std::string first_rule;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = take_line(rest);
    if (!defined_name(line, "::=").empty()) break;
    const std::string_view name = defined_name(line, ":");
    if (name == "start") return {Source::Syntax::lark, std::move(text)};
    if (first_rule.empty()) first_rule = name;
  }
  if (first_rule.empty()) return {Source::Syntax::ebnf, std::move(text)};
  return {Source::Syntax::lark, fmt::format("{}\nstart: {}\n", text, first_rule)};
}

void check_rules(std::string_view) {}

}  // namespace quire::text::grammar
