#pragma once

#include "backends/cuda/kernels/state.h"

namespace quire::cuda {

struct SamplerArgs {
  const float* logits;
  int vocab_size;
  // Each has a padded row for each of `blocks` blocks.
  float* adjusted;
  uint32_t* counts;  // Zero between kernels.
  int blocks;
};

// Tasks with a mask wait for it, and run in a launch of their own. So one graph serves every step.
enum class Tasks { unmasked, masked };

// Carries out those of the step's first `outputs` tasks, and appends drawn tokens to their rows.
void sample(const Queue& queue, const SamplerArgs& args, const State& state, int outputs,
            Tasks tasks);

}  // namespace quire::cuda
