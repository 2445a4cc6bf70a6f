#include "text/parsers/syntax.h"

#include <algorithm>
#include <utility>

namespace quire::text::parsers {
namespace {

using enum Place;

size_t index_of(Place place) { return static_cast<size_t>(place); }

Rules rules_of(const ReasoningFormat& format, bool call_ends_reasoning) {
  Rules rules = format.rules;
  if (!format.answer_start.empty()) return rules;
  rules.insert(rules.end(), {{start, format.start, thought},
                             {thought_start, format.start, thought},
                             {thought, format.end, opening}});
  if (call_ends_reasoning && !format.call_start.empty()) {
    rules.push_back({thought, format.call_start, opening, true});
  }
  return rules;
}

Rules rules_of(const ToolFormat& format) {
  Rules rules = format.rules;
  rules.insert(rules.end(), {{before_arguments, "{", arguments, true},
                             {object, "\"", member},
                             {member, "\"", colon},
                             {colon, ":", member_start},
                             {member_start, "{", member_arguments, true},
                             {member_start, "", member_value},
                             {member_end, ",", object},
                             {member_end, "}", after_call}});
  for (const std::string_view closer : format.closers) {
    rules.insert(rules.end(),
                 {{after_call, closer, after_call}, {before_arguments, closer, after_call}});
  }
  return rules;
}

}  // namespace

Syntax::Syntax(Options options) : options_(std::move(options)) {
  if (options_.calls != nullptr) add(rules_of(*options_.calls));
  if (options_.reasoning != nullptr) {
    add(rules_of(*options_.reasoning, options_.call_ends_reasoning));
  }
  inherit(opening, text);
  inherit(after_call, opening);
  inherit(after_call, section);
  inherit(string_value, value);
  inherit(json_value, value);
}

Syntax::Match Syntax::match(Place place, const Unread& input) const {
  const Rule* longest = nullptr;
  for (const Rule& rule : rules_[index_of(place)]) {
    if (input.may_show(rule.marker)) return {.undecided = true};
    if (rule.marker.empty() ? is_space(input.text.front()) : !input.shows(rule.marker)) continue;
    if (longest == nullptr || rule.marker.size() > longest->marker.size()) longest = &rule;
  }
  return {longest};
}

bool Syntax::has_marker(std::string_view text) const {
  const bool quotes = options_.calls != nullptr && options_.calls->notation == Notation::gemma;
  if (quotes && text == kGemmaQuote) return true;
  return std::ranges::any_of(rules_, [&](const Rules& rules) {
    return std::ranges::any_of(
        rules, [&](const Rule& rule) { return rule.marker.find(text) != std::string_view::npos; });
  });
}

bool Syntax::has_headers() const { return !rules_[index_of(header)].empty(); }

bool Syntax::allows_call(std::string_view name) const {
  if (options_.calls->unmarked) return options_.tools.contains(name);
  return !name.empty() && name.size() <= kMaxNameBytes && std::ranges::all_of(name, is_name_byte);
}

ValueTypes Syntax::types_of(std::string_view tool, std::string_view parameter) const {
  const auto parameters = options_.tools.find(tool);
  if (parameters == options_.tools.end()) return {};
  const auto types = parameters->second.find(parameter);
  return types == parameters->second.end() ? ValueTypes() : types->second;
}

void Syntax::add(const Rules& rules) {
  for (const Rule& rule : rules) rules_[index_of(rule.from)].push_back(rule);
}

void Syntax::inherit(Place heir, Place source) {
  for (const Rule& rule : rules_[index_of(source)]) {
    if (!rule.marker.empty()) rules_[index_of(heir)].push_back(rule);
  }
}

bool is_name_byte(char byte) {
  return static_cast<unsigned char>(byte) >= ' ' &&
         std::string_view("\"\\<>[]{}()`").find(byte) == std::string_view::npos;
}

}  // namespace quire::text::parsers
