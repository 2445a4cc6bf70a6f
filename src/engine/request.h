#pragma once

#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/ids.h"
#include "engine/constraint.h"
#include "engine/media.h"
#include "program/adapter.h"
#include "program/step.h"

namespace quire::engine {

// What a request wants of a program that pools.
enum class Vectors {
  none,
  one,  // For the whole prompt.
  each_token,
};

// One sequence to generate, or to pool. The caller has checked it: the prompt is not empty, every
// id is in the vocabulary, and the prompt plus `max_tokens` fits the context.
struct Request {
  RequestId id{};
  std::vector<TokenId> prompt;
  Sampling sampling;
  std::vector<TokenBias> biases;  // No token appears twice.
  int max_tokens = 16;            // 0 only scores the prompt.
  int min_tokens = 0;             // Until then, stop tokens cannot be drawn.
  std::vector<TokenId> stop_tokens;
  std::vector<TokenId> early_bans;  // Nor can these, though they stop nothing.
  int64_t priority = 0;             // Lower runs first, under the priority policy.
  std::string cache_salt;           // Requests share cached prefixes only if their salts are equal.
  std::shared_ptr<const Adapter> adapter;  // And their adapters. Null is the model as it is.
  std::shared_ptr<Constraint> constraint;
  // Set if and only if the program pools. `max_tokens` is then 0, and the one update is the last.
  Vectors vectors = Vectors::none;
  int second_segment = kOneSegment;  // Where the second text of a pair starts.

  // Whether the pages of its prompt stay pinned for a peer, from its first update until the lease
  // is ended.
  bool leases = false;
  int remote_tokens = 0;  // Those that a peer has leased. A Pull is reported before it starts.
  // The request with those, which may be this one. Until its peer has answered, this takes nothing.
  std::optional<RequestId> puller;

  Media media;  // Within the prompt, and no item is beyond the encoder's limits.
};

// Pages are ready for some of a lease's parts, which may be none. The request waits until the pull
// is ended.
struct Pull {
  RequestId id;
  std::vector<int> parts;
};

struct ScoredToken {
  TokenId token;
  float logprob = 0;
  int rank = 0;
  std::vector<TokenLogprob> alternatives;  // Most likely first.

  bool operator==(const ScoredToken&) const = default;
};

enum class Finish {
  stop_token,  // It is the last of the tokens.
  length,
  aborted,
  stuck,   // Its constraint failed, or left no token to draw.
  failed,  // The pages that it was to take from a peer did not come.
};

// What is new for one request. Every request's last update, and no other, has `finish` set.
struct Update {
  RequestId id{};
  std::vector<ScoredToken> tokens;  // Scores are set if Sampling::logprobs asks for them.
  // If Sampling::prompt_logprobs asks: the prompt from its second token on, whole, in the first
  // update.
  std::vector<ScoredToken> prompt_scores;
  int cached_tokens = 0;  // Of the prompt, found in the prefix cache.
  std::optional<Finish> finish;
  std::string fault;                 // Why it is stuck, or has failed.
  std::vector<float> vectors;        // One after another.
  std::vector<TokenId> drafts;       // Those that its next step may verify, up to a stop token.
  std::optional<int> leased_tokens;  // In the first update of a request that leases.
};

struct DraftCounts {
  uint64_t rounds = 0;  // Spans that verified any.
  uint64_t tokens = 0;
  std::vector<uint64_t> accepted;  // For each position in a round. Empty without speculation.

  uint64_t all_accepted() const {
    return std::accumulate(accepted.begin(), accepted.end(), uint64_t{0});
  }
};

// Gauges, and counters since the start.
struct Statistics {
  int running = 0;
  int waiting = 0;
  double cache_usage = 0;  // The share of pages that requests hold.
  uint64_t preemptions = 0;
  uint64_t prefix_queries = 0;  // In tokens.
  uint64_t prefix_hits = 0;
  uint64_t external_queries = 0;  // Of the rest, in host memory or at a peer.
  uint64_t external_hits = 0;
  uint64_t feature_queries = 0;  // In items. The encoder has run those that were no hits.
  uint64_t feature_hits = 0;
  DraftCounts drafts;
  std::set<std::string> running_adapters;  // By name.
  std::set<std::string> waiting_adapters;
};

}  // namespace quire::engine
