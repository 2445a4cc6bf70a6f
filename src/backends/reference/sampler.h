#pragma once

#include <span>
#include <vector>

#include "program/step.h"

namespace quire::reference {

struct Draw {
  TokenId token;
  std::vector<float> processed;  // The logits after step 5.
};

// Steps 2 to 6 of Sampling, for the token that follows `tokens`. An empty mask allows all.
Draw draw(std::span<const float> logits, const Sampling& sampling,
          std::span<const TokenBias> biases, std::span<const TokenId> tokens, int prompt_length,
          std::span<const uint32_t> mask = {});

// Appends the output for `token`, with `alternatives` as in Sampling::logprobs.
void report(std::span<const float> logits, TokenId token, int alternatives, StepResult& result,
            bool as_logits = false);

}  // namespace quire::reference
