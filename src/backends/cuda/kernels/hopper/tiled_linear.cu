#include <utility>

#include "backends/cuda/kernels/hopper/plain_product.cuh"

namespace quire::cuda {

void tiled_linear(const Queue& queue, const LinearArgs& args, const Tiling& tiling) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    tiled::run<tiled::PlainProduct, kTileTokens[kIndex]...>(
        queue, args, args.rows, tiling, Schedule(args, tiling),
        queue.gpu.blocks_for(tiling.tasks(args)));
  }(std::make_index_sequence<kTileTokens.size()>());
}

}  // namespace quire::cuda
