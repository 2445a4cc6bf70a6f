#include "backends/cuda/kernels/hopper/band_product.cuh"

namespace quire::cuda {

void tiled_bands(const Queue& queue, const LinearArgs& args, const Tiling& tiling) {
  tiled::run<tiled::BandProduct, 16, 32, 64, 128>(queue, args, args.rows, tiling,
                                                  Schedule(args, tiling),
                                                  queue.gpu.blocks_for(tiling.tasks(args)));
}

}  // namespace quire::cuda
