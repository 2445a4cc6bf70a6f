#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace quire::text::grammar {

// A range of lengths, in characters.
struct Lengths {
  static constexpr int64_t kUnbounded = std::numeric_limits<int32_t>::max();

  int64_t least = 0;
  int64_t most = kUnbounded;

  bool within(Lengths outer) const { return least >= outer.least && most <= outer.most; }
};

// These check a regex, which must match a whole text, and write it in the few constructs that
// XGrammar is known to read rightly. They throw an Error for what no grammar can express.

std::string plain_regex(std::string_view pattern);

struct StringRegex {
  std::string text;  // It matches what stands between the quotes of a JSON string.
  Lengths lengths;   // Of the string's value.
  bool has_escapes;
};

// If the pattern repeats one character, the count is narrowed to `wanted`.
StringRegex string_regex(std::string_view pattern, Lengths wanted = {});

}  // namespace quire::text::grammar
