#pragma once

#include "program/backend.h"

namespace quire::engine {

enum class Policy { first_come, priority };

struct SchedulerConfig {
  StepLimits limits;
  int pages;  // At least enough for one request of `limits.context` tokens.
  int steps_in_flight = kMaxStepsInFlight;
  Policy policy = Policy::first_come;
  bool prefix_caching = true;
  // If off, a prompt waits for a step with room for all of it, and `limits.tokens` covers the
  // context.
  bool chunked_prefill = true;
  int max_chunk = 0;   // The most tokens of one request in a step. 0 sets no limit.
  int vocab_size = 0;  // Sizes the masks of constraints.
};

}  // namespace quire::engine
