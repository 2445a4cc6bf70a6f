#pragma once

#include <compare>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace quire::text::grammar {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr int kMaxNesting = 64;
inline constexpr int kMaxRepeat = 100'000;
// In each gap between JSON's tokens. Without a limit, a model can emit spaces to the very end.
inline constexpr int kMaxWhitespace = 32;

struct JsonStyle {
  bool compact = false;         // One space after each comma and colon, and no other.
  bool closed_objects = false;  // An object that names its properties has no others.
  std::optional<std::string> whitespace_pattern;

  auto operator<=>(const JsonStyle&) const = default;
};

// A language, as a request describes it.
struct Source {
  enum class Syntax { json_schema, regex, ebnf, lark, structural_tag };

  Syntax syntax;
  std::string text;
  JsonStyle style;

  auto operator<=>(const Source&) const = default;
};

// The language of exactly these strings.
Source one_of(std::span<const std::string> choices);

// A grammar in EBNF or Lark, whichever it looks like.
Source from_rules(std::string text);

// Throws an Error if a grammar has too many rules, or one of those extensions of Lark that escape
// the checks on schemas or on memory.
void check_rules(std::string_view text, bool is_lark);

}  // namespace quire::text::grammar
