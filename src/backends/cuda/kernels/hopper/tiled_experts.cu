#include "backends/cuda/kernels/hopper/group_schedule.cuh"
#include "backends/cuda/kernels/hopper/plain_product.cuh"
#include "backends/cuda/kernels/hopper/tiled_experts.h"

namespace quire::cuda {

void tiled_experts(const Queue& queue, const LinearArgs& args, const Groups& groups) {
  run_groups<tiled::PlainProduct, 16, 64, 128, 256>(queue, args, groups);
}

}  // namespace quire::cuda
