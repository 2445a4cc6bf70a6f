#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "base/ids.h"
#include "text/tokenizer/document.h"

namespace quire::text::tokenizer {

// The special tokens that go round a text.
struct Frame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

// One of the two texts of a pair, or else special tokens.
struct PairPart {
  std::optional<size_t> text;
  std::vector<TokenId> tokens;
  bool is_type_one = false;
};

struct PostProcessor {
  Frame single;
  std::vector<PairPart> pair;  // Holds each text once, and no part of type 0 follows one of type 1.
  std::string pair_fault;      // Why pairs cannot be encoded, which bars nothing else.
};

// Every id must be below `vocabulary_size`.
PostProcessor load_post_processor(Node node, int vocabulary_size);

// Puts the frame round each text of a pair.
PostProcessor frame_each(const Frame& frame);
PostProcessor bert_processor(TokenId cls, TokenId sep);
PostProcessor roberta_processor(TokenId cls, TokenId sep);

}  // namespace quire::text::tokenizer
