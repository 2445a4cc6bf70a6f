#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/ids.h"
#include "engine/media.h"
#include "program/sampling.h"
#include "serving/lease.h"
#include "serving/structure.h"

namespace quire {
struct Adapter;
}

namespace quire::engine {
struct Request;
}

namespace quire::serving {

struct Parsing;

using Clock = std::chrono::steady_clock;

// Asks for the logprob of every token in the vocabulary.
inline constexpr int kWholeVocabulary = -1;

// Of one request, over all its prompts.
inline constexpr int kMaxChoices = 4096;

// Cuts a prompt that is too long, where the default is to refuse it.
struct Truncation {
  static constexpr int kWhatFits = -1;

  std::optional<int> tokens;  // The most to keep.
  bool keep_start = false;
};

// What to generate. What is unset takes the model's default. The caller keeps each number within
// the range that program/sampling.h gives it meaning in; the service checks all that depends on
// the model.
struct Request {
  std::vector<std::vector<TokenId>> prompts;
  std::vector<engine::Media> media;  // For each prompt, or empty.
  Truncation truncation;
  int choices = 1;  // For each prompt.

  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::vector<TokenBias> biases;  // The last for a token wins.
  std::optional<uint64_t> seed;   // Choice i of each prompt uses seed + i.

  std::optional<std::vector<TokenId>> allowed_tokens;
  std::vector<std::string> bad_words;
  std::optional<Structure> structure;
  std::optional<ReasoningMarkers> reasoning;
  // How to find reasoning and tool calls in the text. Null leaves it whole.
  std::shared_ptr<const Parsing> parsing;

  // Search with a beam as wide as `choices`, in place of sampling.
  bool beam_search = false;
  float length_penalty = 1;

  // With the prompt, this must fit the context. 0 only scores the prompt.
  std::optional<int> max_tokens;
  // Stands in for it ahead of the model's default. Like that, it yields to the context.
  std::optional<int> default_max_tokens;
  int min_tokens = 0;
  bool ignore_eos = false;
  std::vector<TokenId> stop_tokens;
  std::vector<std::string> stop_strings;  // Valid UTF-8, and none is empty.
  bool keep_stop_text = false;
  bool skip_special_tokens = true;
  bool detokenize = true;  // Otherwise outputs have no text, and there are no stop strings.

  // How many alternatives to report beside each token's own logprob. Unset reports neither.
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
  bool streams = false;  // Otherwise the caller gathers all outputs, which limits their logprobs.

  // Both concern only the first prompt, and neither changes the result.
  bool leases = false;
  std::optional<Lease> leased;
  std::optional<int> replica;  // Unset: the one that should answer soonest.

  // If set, it has the last word on each sequence.
  std::function<void(engine::Request&)> adjust;

  bool admitted = false;  // It goes on with work that the queue has taken, so no bound applies.
  int64_t priority = 0;
  std::string cache_salt;
  std::shared_ptr<const Adapter> adapter;
  Clock::time_point arrival = Clock::now();  // Latencies are measured from here.
};

}  // namespace quire::serving
