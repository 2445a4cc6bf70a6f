#pragma once

#include <cstddef>
#include <string_view>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/document.h"

// Many tokenizers give the same tokens for a text that is cut before a space and encoded in parts.
// Then the start or the end of a huge text can be had without the rest.
namespace quire::text::tokenizer {

// The characters that a text may be cut before.
struct Cuts {
  bool spaces = false;  // Without these there are no others.
  bool newlines = false;
  bool ideographs = false;

  // Those that these stages are known to allow, given a normalizer that leaves a space as it is.
  static Cuts allowed_by(Node normalizer, Node pre_tokenizer);

  // Gives up those that could change where `token` is found. `pattern` is what is sought for it.
  void spare(const AddedToken& token, std::string_view pattern);

  // The first cut at or after `from`, or the end of the text.
  size_t next(std::string_view text, size_t from) const;

  // The last cut at or before `from`, which is within the text, or 0.
  size_t previous(std::string_view text, size_t from) const;
};

}  // namespace quire::text::tokenizer
