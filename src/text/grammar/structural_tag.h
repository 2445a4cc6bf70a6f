#pragma once

#include <set>
#include <string>

#include "base/json.h"
#include "text/grammar/source.h"

namespace quire::text::grammar {

struct PlainTag {
  std::string json;
  std::string literals;         // The text of its markers, in which special tokens may be spelled.
  std::set<int64_t> token_ids;  // The tokens that it names by number.
};

// Checks a structural tag in either of its forms, and rewrites it as a `format` whose schemas and
// regexes are plain. Throws an Error.
PlainTag plain_tag(const Json& tag, const JsonStyle& style);

}  // namespace quire::text::grammar
