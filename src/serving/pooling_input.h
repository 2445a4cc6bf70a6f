#pragma once

// The prompts of a model that pools, made of texts and of pairs.

#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "serving/service.h"
#include "text/tokenizer.h"

namespace quire::serving {

using PoolingInput = std::variant<std::string_view, std::vector<TokenId>>;
using PoolingPrompts = std::vector<PoolingRequest::Prompt>;

struct Encoding {
  bool add_special_tokens = true;
  // Cuts what is longer, where the default is to refuse it. It may be Truncation::kWhatFits.
  std::optional<int> most_tokens;
  std::optional<text::Keep> keep;  // Unset: as the tokenizer has it, and the start of token ids.
  // Asked before each input. Once it holds, the rest get no prompts.
  std::function<bool()> abandoned = [] { return false; };
};

// Both throw a RequestError that blames "prompts" or "most_tokens".
PoolingPrompts encode_inputs(const Service& service, std::span<const PoolingInput> inputs,
                             const Encoding& encoding);
// There is a query for each document, or one for them all. An embedder reads a query on its own, so
// its fault blames "queries".
PoolingPrompts encode_pairs(const Service& service, std::span<const std::string_view> queries,
                            std::span<const std::string_view> documents, const Encoding& encoding);

// The bytes that encode_pairs() tokenizes for a query that a cross-encoder reads with each
// document.
size_t repeated_bytes(const PoolingModel& model, std::span<const std::string_view> queries,
                      size_t documents);

// A score for each document, from the outputs for the prompts of encode_pairs(): a cross-encoder's
// own, or the cosine of two embeddings.
std::vector<float> scores_of(std::span<const Output> outputs, size_t documents);

}  // namespace quire::serving
