#include "text/grammar/source.h"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "base/utf8.h"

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

std::string_view without_marks(std::string_view line) {
  return line.substr(std::min(line.find_first_not_of(" \t?!"), line.size()));
}

// The name that a line defines, if `sign` follows it.
std::string_view defined_name(std::string_view line, std::string_view sign) {
  line = without_marks(line);
  const std::string_view name = take_name(line);
  if (line.starts_with('[')) line.remove_prefix(std::min(line.find(']'), line.size() - 1) + 1);
  return trim(line).starts_with(sign) ? name : std::string_view();
}

std::string quoted(std::string_view choice) {
  std::string text = "\"";
  for (const char c : choice) {
    if (c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ') {
      fmt::format_to(std::back_inserter(text), "\\u{:04x}", static_cast<int>(c));
    } else {
      text += c;
    }
  }
  return text + '"';
}

bool has_token_range(std::string_view text) {
  for (size_t at = text.find("<["); at != std::string_view::npos; at = text.find("<[", at + 1)) {
    const std::string_view rest = text.substr(at + 2);
    const std::string_view ids = rest.substr(0, rest.find_first_of("<]"));
    const bool is_numeric =
        std::ranges::none_of(ids, [](unsigned char c) { return std::isalpha(c) != 0; });
    if (is_numeric && rest.substr(ids.size()).starts_with("]>")) return true;
  }
  return false;
}

// Attributes stand in brackets after the name that begins a line.
bool has_attributes(std::string_view text) {
  while (!text.empty()) {
    std::string_view line = without_marks(take_line(text));
    if (!take_name(line).empty() && trim(line).starts_with('[')) return true;
  }
  return false;
}

// XGrammar merges the common beginnings of a rule's choices only if the rule is small. So a long
// list, which must be sorted, is split by the character that follows its common `prefix` bytes.
std::string alternatives(std::span<const std::string_view> choices, size_t prefix, int depth) {
  constexpr size_t kRuleBytes = 20'000;
  size_t bytes = 0;
  for (const std::string_view choice : choices) bytes += choice.size() - prefix;
  const bool splits = bytes > kRuleBytes && depth < kMaxNesting;

  std::string text;
  while (!choices.empty()) {
    if (!text.empty()) text += " | ";
    const std::string_view rest = choices[0].substr(prefix);
    size_t count = 1;
    if (splits && !rest.empty()) {
      const std::string_view head = rest.substr(0, utf8::decode(rest).length);
      while (count < choices.size() && choices[count].substr(prefix).starts_with(head)) ++count;
    }
    if (count == 1) {
      text += quoted(rest);
    } else {
      size_t common =
          std::ranges::mismatch(rest, choices[count - 1].substr(prefix)).in1 - rest.begin();
      while (common < rest.size() && utf8::is_continuation(rest[common])) --common;
      text += fmt::format("{} ({})", quoted(rest.substr(0, common)),
                          alternatives(choices.first(count), prefix + common, depth + 1));
    }
    choices = choices.subspan(count);
  }
  return text;
}

}  // namespace

Source one_of(std::span<const std::string> choices) {
  std::vector<std::string_view> sorted(choices.begin(), choices.end());
  std::ranges::sort(sorted);
  sorted.erase(std::ranges::unique(sorted).begin(), sorted.end());
  return {Source::Syntax::ebnf, "root ::= " + alternatives(sorted, 0, 0)};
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

void check_rules(std::string_view text, bool is_lark) {
  // Each rule begins a line, and a chain of rules takes time quadratic in its length.
  constexpr int kMaxLines = 5000;
  if (std::max(std::ranges::count(text, '\n'), std::ranges::count(text, '\r')) > kMaxLines) {
    throw Error("The grammar has more than {} lines.", kMaxLines);
  }
  if (!is_lark) return;
  for (const std::string_view directive : {"%json", "%regex", "%lark"}) {
    if (text.find(directive) != std::string_view::npos) {
      throw Error("Lark's {} is not supported. A structural tag can combine forms.", directive);
    }
  }
  if (has_token_range(text)) throw Error("Lark's ranges of token ids are not supported.");
  if (has_attributes(text)) throw Error("Lark's attributes on rules are not supported.");
}

}  // namespace quire::text::grammar
