#pragma once

#include <vector>

#include "base/ids.h"
#include "text/tokenizer/document.h"

namespace quire::text::tokenizer {

// The special tokens that go round a text.
struct Frame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

// Every id must be below `vocabulary_size`.
Frame load_post_processor(Node node, int vocabulary_size);

}  // namespace quire::text::tokenizer
