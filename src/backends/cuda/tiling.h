#pragma once

// Chooses how the tiled Linear shares out a product.

#include <vector>

#include "backends/cuda/kernels/hopper/tiled_linear.h"

namespace quire::cuda {

// Splits only fill multiprocessors that would be idle, which bounds the partial products.
constexpr size_t max_split_floats(const Gpu& gpu) {
  return size_t{kMaxGroups} * kGroupRows * kTileTokens.back() * gpu.multiprocessors;
}

// All that are worth trying.
std::vector<Tiling> possible_tilings(const Gpu& gpu, const LinearArgs& args, bool may_split);

// The one that a model of the GPU expects to be fastest.
Tiling choose_tiling(const Gpu& gpu, const LinearArgs& args, bool may_split);

// The product and its epilogue, by way of `partials` if there are splits. Only then does
// `next` count.
void run_tiling(const Queue& queue, const LinearArgs& args, const Tiling& tiling, float* partials,
                NextInputs next = {});

}  // namespace quire::cuda
