#include "backends/cuda/kernels/hopper/fp8_product.cuh"

namespace quire::cuda {

void tiled_fp8(const Queue& queue, const LinearArgs& args, const Tiling& tiling) {
  tiled::run<tiled::Fp8Product, 16, 32, 64, 112, 128, 160, 208, 256>(
      queue, args, args.rows, tiling, Schedule(args, tiling),
      queue.gpu.blocks_for(tiling.tasks(args)));
}

}  // namespace quire::cuda
