#pragma once

#include "backends/cuda/kernels/grouped.h"

namespace quire::cuda {

// The most slots in a group, for experts that have this many on average.
constexpr int tiled_group_size(int slots) {
  return slots <= 8 ? 16 : slots <= 48 ? 64 : slots < 512 ? 128 : 256;
}

// What `multiply_groups` does, on sm_90, for an epilogue that `can_tile`. A row's result does not
// depend on its group.
void tiled_experts(const Queue& queue, const LinearArgs& args, const Groups& groups);

// The same for quantized weights, and for fp8 ones with inputs in fp8.
inline constexpr int kMostBandSlots = 128;
void tiled_expert_bands(const Queue& queue, const LinearArgs& args, const Groups& groups);
void tiled_expert_fp8(const Queue& queue, const LinearArgs& args, const Groups& groups);

}  // namespace quire::cuda
