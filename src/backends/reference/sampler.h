#pragma once

#include <span>
#include <vector>

#include "program/step.h"

namespace quire::reference {

// Steps 2 to 6 of Sampling, for the token that follows `tokens`.
TokenId draw(std::span<const float> logits, const Sampling& sampling,
             std::span<const TokenBias> biases, std::span<const TokenId> tokens, int prompt_length);

// Appends the output for `token`, with `alternatives` as in Sampling::logprobs.
void report(std::span<const float> logits, TokenId token, int alternatives, StepResult& result);

}  // namespace quire::reference
