#pragma once

#include <cstddef>
#include <string_view>

#include "text/tokenizer/document.h"

// Many tokenizers give the same tokens for a text that is cut before a space and encoded in parts.
// Then the start or the end of a huge text can be had without the rest.
namespace quire::text::tokenizer {

// Whether these stages are known to allow that, given a normalizer that leaves a space as it is.
bool allows_cuts(Node normalizer, Node pre_tokenizer);

// The first cut at or after `from`, or the end of the text.
size_t next_cut(std::string_view text, size_t from);

// The last cut at or before `from`, or 0.
size_t previous_cut(std::string_view text, size_t from);

}  // namespace quire::text::tokenizer
