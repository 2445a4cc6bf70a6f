#include "backends/cuda/kernels/hopper/band_product.cuh"
#include "backends/cuda/kernels/hopper/group_schedule.cuh"
#include "backends/cuda/kernels/hopper/tiled_experts.h"

namespace quire::cuda {

void tiled_expert_bands(const Queue& queue, const LinearArgs& args, const Groups& groups) {
  run_groups<tiled::BandProduct, 16, 64, kMostBandSlots>(queue, args, groups);
}

}  // namespace quire::cuda
