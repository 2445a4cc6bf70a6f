#pragma once

#include <optional>
#include <string>
#include <string_view>

// The patterns in tokenizer.json are written for Oniguruma. This makes PCRE2 match as it does.
namespace quire::text::tokenizer {

struct Translation {
  std::string expression;
  bool uses_categories = false;  // Has \p{L}, \s or the like.
};

// Throws an Error that names syntax which has no translation.
Translation translate_from_oniguruma(std::string_view expression);

// PCRE2 puts a few characters in another category than Oniguruma, mostly as it is too old to know
// them. This swaps each for one of the same length that PCRE2 gets right. Nothing if there is none.
std::optional<std::string> with_stand_ins(std::string_view text);

}  // namespace quire::text::tokenizer
