#pragma once

#include <cstdint>
#include <functional>

#include "program/sampling.h"
#include "serving/model_loader.h"
#include "text/tokenizer.h"

namespace quire::test {

// A request with one of these seeds makes each step that it is in misbehave.
inline constexpr uint64_t kSlowSeed = 1000;  // It takes 5 ms.
inline constexpr uint64_t kStuckSeed = 2000;
inline constexpr uint64_t kFailingSeed = 3000;

// A model that repeats its prompt and then says EOS, over and over, so a test can force any text.
// A token with a bias of 100 is drawn instead, and the lowest id that a mask allows if it bans
// either. Each token has the logprob -0.5, and its other alternatives are the lowest ids, at minus
// infinity. `on_start` sees each sequence's settings.
serving::LoadedModel parrot(const text::Tokenizer& tokenizer, int context,
                            std::function<void(const Sampling&)> on_start = {});

}  // namespace quire::test
