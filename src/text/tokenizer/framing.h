#pragma once

#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"
#include "text/tokenizer/pipeline.h"

// Truncation and pairs: what text::Tokenizer's functions of the same names do.
namespace quire::text::tokenizer {

using TextPair = std::array<std::string_view, 2>;

std::vector<TokenId> encode_truncated(const Pipeline& pipeline, std::string_view text,
                                      bool add_special_tokens, size_t most, Keep keep);

EncodedPair encode_pair(const Pipeline& pipeline, TextPair texts, bool add_special_tokens,
                        size_t limit);

EncodedPair encode_pair_truncated(const Pipeline& pipeline, TextPair texts, bool add_special_tokens,
                                  size_t most, Keep keep);

}  // namespace quire::text::tokenizer
