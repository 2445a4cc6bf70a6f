#include "backends/cuda/kernels/hopper/fp8_product.cuh"
#include "backends/cuda/kernels/hopper/group_schedule.cuh"
#include "backends/cuda/kernels/hopper/tiled_experts.h"

namespace quire::cuda {

void tiled_expert_fp8(const Queue& queue, const LinearArgs& args, const Groups& groups) {
  run_groups<tiled::Fp8Product, 16, 64, 128, 256>(queue, args, groups);
}

}  // namespace quire::cuda
