#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/document.h"

namespace quire::text::tokenizer {

// Takes out the spaces before punctuation and English contractions.
std::string clean_up_spaces(std::string text);

// The decoder of tokenizer.json, recast for streaming: what each token gives by itself, and the
// few rules that reach across tokens.
class Decoder {
 public:
  // Rewrites the spelling of one token.
  using Step = std::function<std::string(std::string_view spelling, bool is_first)>;

  // Up to `count` of `character` are cut from the start of a text.
  struct Strip {
    std::string character;
    int count = 0;
  };

  explicit Decoder(Node node);

  std::string bytes(std::string_view spelling, bool is_first) const;

  // Whether the token's bytes end in a space that is written only if another token follows.
  bool ends_word(std::string_view spelling) const {
    return !word_suffix_.empty() && spelling.ends_with(word_suffix_);
  }

  const Strip& strip() const { return strip_; }

  // How many U+FFFD stand for a broken character of this many bytes.
  size_t replacements_for(size_t bytes) const { return has_byte_fallback_ ? bytes : 1; }

 private:
  // What the steps so far have made of the tokens.
  enum class Stage { tokens, bytes, text, stripped };

  Stage add_step(Node node, Stage stage);

  std::vector<Step> steps_;
  std::string word_suffix_;
  Strip strip_;
  bool has_byte_fallback_ = false;
};

}  // namespace quire::text::tokenizer
