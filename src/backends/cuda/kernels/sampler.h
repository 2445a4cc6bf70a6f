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

// Carries out the step's first `outputs` tasks, and appends drawn tokens to their rows.
void sample(const Queue& queue, const SamplerArgs& args, const State& state, int outputs);

}  // namespace quire::cuda
