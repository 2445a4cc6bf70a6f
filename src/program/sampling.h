#pragma once

#include <cstdint>

#include "base/ids.h"

namespace quire {

// How a request turns logits into tokens. All arithmetic is in fp32 or better, in this order:
//  1. Logprobs are taken from the untouched logits, unless `scores` says otherwise.
//  2. Tokens that the span's mask leaves out go to minus infinity, and its biases are added.
//  3. For each token of the prompt or the output so far, a positive logit is divided by
//     `repetition_penalty` and any other is multiplied by it. Each token of the output so far then
//     loses `frequency_penalty` times its count, and `presence_penalty`. Then, if the tokens from
//     `rivals` on are together more likely than any one before them, those before are dropped.
//  4. At temperature 0 the largest logit wins, and the lowest id among equals.
//  5. Otherwise the logits are divided by the temperature. `min_p` drops tokens below that share
//     of the top probability. `top_k` keeps the k most likely. `top_p` keeps, of the renormalised
//     rest, the most likely tokens up to the one that crosses p. A tie with a kept token is kept.
//  6. The token drawn is the first, in order of id, at which the running sum of the kept
//     probabilities exceeds `uniform_draw(seed, position)` of their total.
// Whatever the logits hold, NaN included, the token is within the vocabulary.
struct Sampling {
  // What is reported as a drawn token's logprob, and ranks its alternatives. Processed scores are
  // taken after step 5, or step 3 at temperature 0, and a dropped token has minus infinity.
  enum class Scores : int32_t { raw_logprobs, raw_logits, processed_logprobs, processed_logits };

  static constexpr int32_t kNoLogprobs = -1;

  uint64_t seed = 0;
  float temperature = 0;
  float top_p = 1;
  float min_p = 0;
  int32_t top_k = 0;  // 0 keeps all.
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  // How many alternatives to report beside a drawn token's logprob, and beside a prompt token's.
  // Anything up to the size of the vocabulary.
  int32_t logprobs = kNoLogprobs;
  int32_t prompt_logprobs = kNoLogprobs;
  Scores scores = Scores::raw_logprobs;
  int32_t rivals = 0;  // Such as the first timestamp, whose odds are spread over its neighbours.

  constexpr bool reports_processed() const {
    return logprobs != kNoLogprobs &&
           (scores == Scores::processed_logprobs || scores == Scores::processed_logits);
  }

  constexpr bool reports_logits() const {
    return scores == Scores::raw_logits || scores == Scores::processed_logits;
  }

  constexpr bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

struct TokenBias {
  TokenId token;
  float bias;  // Minus infinity bans the token.
};

// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
constexpr uint64_t scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

// A number in [0, 1) for the token that will stand at `position`. It has no state, so neither the
// batch nor a preemption can change it.
constexpr double uniform_draw(uint64_t seed, int32_t position) {
  return static_cast<double>(scramble(scramble(seed) + static_cast<uint64_t>(position)) >> 11) *
         0x1p-53;
}

}  // namespace quire
