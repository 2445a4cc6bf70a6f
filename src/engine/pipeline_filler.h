#pragma once

// How much goes into a step of a pipeline, so that there is work left for a step in every stage.

#include <cstdint>

#include "engine/scheduler_config.h"

namespace quire::engine {

// `decoding` counts the sequences that have a step in flight too.
inline int most_decoding_in_step(const SchedulerConfig& config, int decoding) {
  return ceil_div(decoding, config.stages);
}

// `tokens` are those of prompts, in flight or still to run. A short chunk would cost more in
// reading the weights again than the stages gain.
inline int most_prompt_tokens_in_step(const SchedulerConfig& config, int64_t tokens) {
  const int most = config.limits.tokens;
  if (config.stages == 1 || !config.chunked_prefill) return most;
  return static_cast<int>(
      std::clamp<int64_t>(ceil_div(tokens, config.stages), ceil_div(most, 8), most));
}

}  // namespace quire::engine
