#include <algorithm>

#include "backends/cuda/kernels/low_rank.cuh"
#include "backends/cuda/kernels/signals.cuh"

namespace quire::cuda {
namespace {

using namespace low_rank;

// For a grid with as many blocks for each tile.
__device__ Share start(const LowRankArgs& args) {
  release_next();
  if (!args.tiles.known_early) await_previous();
  const int shares = gridDim.x / args.tiles.count;
  return Share(args, blockIdx.x / shares, blockIdx.x % shares, shares);
}

template <typename T>
__global__ __launch_bounds__(kThreads,
                             2) void narrow_kernel(const __grid_constant__ LowRankArgs args,
                                                   bool prefetches) {
  const Share share = start(args);
  if (prefetches) prefetch(args.weights, share);
  multiply_narrow<T>(args, share, [] { await_previous(); });
  await_previous();
}

template <typename T>
__global__ void lookup_kernel(const __grid_constant__ LowRankArgs args, State state) {
  const Share share = start(args);
  await_previous();
  const int row = share.row(threadIdx.x / kRankChunk);
  if (row < 0) return;
  const TokenPlace place = state.places[row];
  const int64_t token = raw(state.rows.tokens_of(place.row)[place.position]);
  for (int chunk = 0; chunk < share.chunks(0); ++chunk) {
    const T* down = reinterpret_cast<const T*>(share.record + args.weights.down_at(chunk, 0));
    share.partials[kRows + chunk * kThreads + threadIdx.x] =
        static_cast<float>(down[token * kRankChunk + threadIdx.x % kRankChunk]);
  }
}

template <typename T, typename Out, bool kMayFinish>
__global__ __launch_bounds__(kThreads, kMayFinish ? 2 : 3) void wide_kernel(
    const __grid_constant__ LowRankArgs args) {
  const Share share = start(args);
  WideProduct<T, Out, kMayFinish>(args, share).template run<1>([] { await_previous(); });
  await_previous();
}

// It has few enough registers that a tiled product fits beside it. With no more blocks than
// multiprocessors, all run at once and may wait for each other.
template <typename T>
__global__ __maxnreg__(128) void both_kernel(const __grid_constant__ LowRankArgs args,
                                             int* signals) {
  release_next();
  const int tiles = max(args.tiles.list[0].used, 1);  // A step may have no outputs.
  const int tile = blockIdx.x % tiles;
  const int shares = ceil_div(gridDim.x - tile, tiles);
  const Share share(args, tile, blockIdx.x / tiles, shares);
  prefetch(args.weights, share);
  bool is_ready = false;
  const auto ready = [&] {
    if (is_ready) return;
    is_ready = true;
    await_previous();
    // Earlier kernels have ended, so their results need no fence.
    if (threadIdx.x == 0) *static_cast<volatile int*>(signals) = 1;
  };
  multiply_narrow<T>(args, share, ready);
  ready();
  __syncthreads();
  int* finished = signals + 1 + tile;
  if (threadIdx.x == 0) raise_signal(finished);
  WideProduct<T, T, false>(args, share).template run<2>([&] {
    if (threadIdx.x == 0) await_signal(finished, shares);
    __syncthreads();
  });
}

// A block for each item while that makes few waves. Beyond, a block's start is spread over several.
dim3 blocks_for(const Queue& queue, const LowRankArgs& args, int items) {
  const int shares = std::clamp(16 * queue.gpu.multiprocessors / args.tiles.count, 1, items);
  return args.tiles.count * ceil_div(items, ceil_div(items, shares));
}

}  // namespace

void narrow_product(const Queue& queue, const LowRankArgs& args) {
  const Grid grid{blocks_for(queue, args, narrow_items(args.weights)), kThreads};
  const bool prefetches = args.tiles.count <= queue.gpu.multiprocessors;
  with_type(queue, [&]<typename T>() { launch<narrow_kernel<T>>(queue, grid, args, prefetches); });
}

void narrow_lookup(const Queue& queue, const LowRankArgs& args, const State& state) {
  with_type(queue, [&]<typename T>() {
    launch<lookup_kernel<T>>(queue, {dim3(args.tiles.count), kThreads}, args, state);
  });
}

void wide_product(const Queue& queue, const LowRankArgs& args) {
  const Grid grid{blocks_for(queue, args, wide_items(args)), kThreads,
                  wide_shared_bytes(args.weights)};
  const bool finishes = args.epilogue.gated || !args.epilogue.activation.is_identity();
  with_type(queue, [&]<typename T>() {
    if (args.epilogue.wide) return launch<wide_kernel<T, float, true>>(queue, grid, args);
    if (finishes) return launch<wide_kernel<T, T, true>>(queue, grid, args);
    launch<wide_kernel<T, T, false>>(queue, grid, args);
  });
}

Companion both_products(const Queue& queue, const LowRankArgs& args, int* signals) {
  constexpr size_t kStaticBytes = 10 << 10;  // With what the driver keeps for a block.
  const int items = args.tiles.count * std::max(narrow_items(args.weights), wide_items(args));
  const Grid grid{dim3(std::min(items, queue.gpu.multiprocessors)), kThreads,
                  wide_shared_bytes(args.weights)};
  with_type(queue, [&]<typename T>() { launch<both_kernel<T>>(queue, grid, args, signals); });
  return {signals, static_cast<int>(kStaticBytes + grid.shared_bytes)};
}

}  // namespace quire::cuda
