#pragma once

#include <string>

#include "cli/bench/workload.h"
#include "serving/model_loader.h"

namespace quire::cli::bench {

// A step in which every sequence gains `new_tokens`, and then has `context`.
struct StepShape {
  int sequences;
  int new_tokens;
  int context;
  bool verifies = false;  // All but the first of the new tokens are drafts.

  // "decode 32 x 1024"
  std::string name() const;
};

// Throws an Error unless the model's limits and cache allow the step.
void check_fits(const serving::LoadedModel& model, StepShape shape);

// Runs random prompts up to where the step begins. The step can then run any number of times.
Step prepare_step(serving::LoadedModel& model, StepShape shape, const Sampling& sampling,
                  Random& random);

}  // namespace quire::cli::bench
