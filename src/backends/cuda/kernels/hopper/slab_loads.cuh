#pragma once

#include "backends/cuda/kernels/hopper/tiled_product.cuh"

namespace quire::cuda::tiled {

inline constexpr int kGroupBands = kGroupRows / kBandRows;

// Calls `visit(group's weights, band of the group, slab)` for each slab of a step. Past the last
// band, that one stands in.
template <typename Visit>
__device__ void each_slab(const Job& job, const Task& task, int input, const Stage& stage,
                          Visit visit) {
  const Bands& bands = job.args.bands;
  const int first = task.output >> (job.args.epilogue.gated ? 3 : 4);
  const auto* slabs = static_cast<const std::byte*>(job.args.weight) +
                      bands.offset(task.matrix * bands.count, input / kSlab);
  const uint32_t band_bytes = bands.slabs * bands.slab_bytes;
#pragma unroll
  for (int i = 0; i < kMaxGroups * kGroupBands; ++i) {
    if (i == job.tiling.groups * kGroupBands) break;
    visit(stage.weights(i / kGroupBands), i % kGroupBands,
          slabs + uint64_t{band_bytes} * min(first + i, bands.count - 1));
  }
}

}  // namespace quire::cuda::tiled
