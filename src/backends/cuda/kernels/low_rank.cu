// Operands go from global memory straight to the tensor cores. A sum does not care which of its
// terms a lane holds, so each lane takes neighbouring elements, the same of both operands.

#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/low_rank.h"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda {
namespace {

constexpr int kRows = AdapterTile::kRows;
constexpr int kThreads = kRows * kRankChunk;
constexpr int kWarps = kThreads / kWarp;
constexpr int kRun = 4 * kPack;  // The columns that a warp covers with a pack in each lane.

__device__ int quad() { return lane_index() / 4; }
__device__ int in_quad() { return lane_index() % 4; }

// A block's view of its tile.
class Tile {
 public:
  __device__ Tile(const LowRankArgs& args, int index) : tile_(args.tiles.list[index]) {
    release_next();
    if (!args.tiles.known_early) await_previous();
    count = tile_.count;
    if (count > 0 && tile_.adapter != Span::kNoAdapter)
      record = args.weights.record(tile_.adapter, tile_.matrix);
    partials = args.partials + index * args.weights.tile_floats();
  }

  __device__ int chunks(int part) const {
    return record != nullptr ? reinterpret_cast<const int*>(record)[part] : 0;
  }
  __device__ int row(int index) const { return index < count ? tile_.rows[index] : -1; }

  int count;
  const std::byte* record = nullptr;
  float* partials;

 private:
  const AdapterTile& tile_;
};

// A block takes one split of one part. The norm's scale goes into the weights, and its factor is
// left to the wide product.
template <typename T>
__global__ __launch_bounds__(kThreads,
                             2) void narrow_kernel(const __grid_constant__ LowRankArgs args) {
  constexpr int kRuns = kNarrowSplit / kWarps / kRun;
  __shared__ float sums_of_warps[kWarps][kRows][kRankChunk];
  __shared__ float squares_of_warps[kWarps][kRows];
  const LowRankWeights& weights = args.weights;
  const int splits = weights.splits();
  const int place = blockIdx.x % (weights.parts * splits);
  const int part = place / splits;
  const int split = place % splits;
  const Tile tile(args, blockIdx.x / (weights.parts * splits));
  const int chunks = tile.chunks(part);
  if (chunks == 0) return await_previous();

  const int64_t pitch = pitch_of(weights.inputs);
  const int first = split * kNarrowSplit + warp_index() * kRuns * kRun + in_quad() * kPack;
  const auto load_runs = [&](const T* row, uint4(&runs)[kRuns]) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const bool inside = row != nullptr && first + i * kRun < pitch;
      runs[i] = inside ? *reinterpret_cast<const uint4*>(row + first + i * kRun) : uint4{};
    }
  };
  uint4 down[2][kRuns];
  const auto load_down = [&](int chunk) {
    const T* rows = reinterpret_cast<const T*>(tile.record + weights.down_at(chunk, part));
    load_runs(rows + quad() * pitch, down[0]);
    load_runs(rows + (quad() + 8) * pitch, down[1]);
    if (args.norm.scale == nullptr) return;
    uint4 scales[kRuns];
    load_runs(static_cast<const T*>(args.norm.scale), scales);
#pragma unroll
    for (int i = 0; i < 2 * kRuns; ++i) {
      Pack<float> values = floats_of<T>(down[i % 2][i / 2]);
      const Pack<float> scale = floats_of<T>(scales[i / 2]);
#pragma unroll
      for (int j = 0; j < kPack; ++j) values.at[j] *= scale.at[j] + args.norm.offset;
      store_floats(reinterpret_cast<T*>(&down[i % 2][i / 2]), values);
    }
  };
  const T* rows[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = tile.row(quad() + 8 * half);
    rows[half] = row < 0 ? nullptr
                         : static_cast<const T*>(args.in) +
                               (args.sources != nullptr ? args.sources[row] : row) * pitch;
  }
  load_down(0);

  await_previous();
  uint4 x[2][kRuns];
  load_runs(rows[0], x[0]);
  load_runs(rows[1], x[1]);
  // Memory has little else to do now, and the wide product will find its weights in L2.
  constexpr int kLineColumns = 128 / sizeof(T) / kRankChunk;
  for (int column = weights.starts[part] + (split * kThreads + threadIdx.x) * kLineColumns;
       column < weights.starts[part + 1]; column += splits * kThreads * kLineColumns) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(tile.record + weights.up_at(0) +
                                                  column * kRankChunk * sizeof(T)));
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (args.norm.scale == nullptr) break;
    float squares = 0;
#pragma unroll
    for (const uint4 run : x[half]) {
      for (const float value : floats_of<T>(run).at) squares += value * value;
    }
    squares_of_warps[warp_index()][quad() + 8 * half] = warp_sum<4>(squares);
  }

  float* out = tile.partials + place * weights.split_floats();
  for (int chunk = 0; chunk < chunks; ++chunk) {
    if (chunk > 0) {
      load_down(chunk);
      __syncthreads();
    }
    float sums[8] = {};
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const uint4 a = x[0][i], b = x[1][i], c = down[0][i], d = down[1][i];
      multiply_both<T>(sums, {a.x, b.x, a.y, b.y}, {c.x, c.y, d.x, d.y});
      multiply_both<T>(sums, {a.z, b.z, a.w, b.w}, {c.z, c.w, d.z, d.w});
    }
#pragma unroll
    for (int i = 0; i < 8; ++i)
      sums_of_warps[warp_index()][quad() + i / 2 % 2 * 8][i / 4 * 8 + 2 * in_quad() + i % 2] =
          sums[i];
    __syncthreads();
    const int row = threadIdx.x / kRankChunk;
    float sum = 0;
    float squares = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      sum += sums_of_warps[warp][row][threadIdx.x % kRankChunk];
      if (args.norm.scale != nullptr) squares += squares_of_warps[warp][row];
    }
    if (row < tile.count) out[kRows + chunk * kThreads + threadIdx.x] = sum;
    if (chunk == 0 && threadIdx.x % kRankChunk == 0) out[row] = squares;
  }
}

template <typename T>
__global__ void lookup_kernel(const __grid_constant__ LowRankArgs args, State state) {
  const Tile tile(args, blockIdx.x);
  await_previous();
  const int row = tile.row(threadIdx.x / kRankChunk);
  if (row < 0) return;
  const TokenPlace place = state.places[row];
  const int64_t token = raw(state.rows.tokens_of(place.row)[place.position]);
  for (int chunk = 0; chunk < tile.chunks(0); ++chunk) {
    const T* down = reinterpret_cast<const T*>(tile.record + args.weights.down_at(chunk, 0));
    tile.partials[kRows + chunk * kThreads + threadIdx.x] =
        static_cast<float>(down[token * kRankChunk + threadIdx.x % kRankChunk]);
  }
}

// A thread's element of one chunk of the narrow product.
__device__ float gather_narrow(const LowRankArgs& args, const Tile& tile, int part, int chunk) {
  constexpr int kAtOnce = 8;
  const LowRankWeights& weights = args.weights;
  const int row = threadIdx.x / kRankChunk;
  if (row >= tile.count) return 0;
  const int splits = weights.splits();
  const bool norms = args.norm.scale != nullptr;
  const float* partials = tile.partials + part * splits * weights.split_floats();
  float sum = 0;
  float squares = 0;
  for (int first = 0; first < splits; first += kAtOnce) {
    float2 terms[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float* split = partials + (first + i) * weights.split_floats();
      if (first + i < splits) terms[i].x = split[kRows + chunk * kThreads + threadIdx.x];
      if (first + i < splits && norms) terms[i].y = split[row];
    }
#pragma unroll
    for (const float2 term : terms) {
      sum += term.x;
      squares += term.y;
    }
  }
  return norms ? sum * rsqrtf(squares / weights.inputs + args.norm.epsilon) : sum;
}

constexpr int block_outputs(const Epilogue& epilogue) {
  return kWarps * kRun * (epilogue.gated ? 1 : 2);
}
constexpr int width_of(const LowRankArgs& args) {
  return args.weights.outputs() / (args.epilogue.gated ? 2 : 1);
}

// A warp takes two runs: neighbours, or gates and their values. Its four products for a run have
// their columns so ordered that a lane ends with a pack.
template <typename T, typename Out>
__global__ __launch_bounds__(kThreads,
                             3) void wide_kernel(const __grid_constant__ LowRankArgs args) {
  const LowRankWeights& weights = args.weights;
  const Epilogue& epilogue = args.epilogue;
  const int width = width_of(args);
  const int blocks = ceil_div(width, block_outputs(epilogue));
  const Tile tile(args, blockIdx.x / blocks);
  const int block_first = blockIdx.x % blocks * block_outputs(epilogue);
  const int block_end = block_first + block_outputs(epilogue);
  // 0 for a part that lies outside the block.
  const auto chunks_of = [&](int part) {
    const bool inside = epilogue.gated || (weights.starts[part] < block_end &&
                                           weights.starts[part + 1] > block_first);
    return inside ? tile.chunks(part) : 0;
  };
  int chunks = 0;
  for (int part = 0; part < weights.parts; ++part) chunks = max(chunks, chunks_of(part));
  const bool finishes = epilogue.gated || !epilogue.activation.is_identity();
  if (tile.count == 0 || (chunks == 0 && !finishes)) return await_previous();

  const int first = block_first + warp_index() * block_outputs(epilogue) / kWarps;
  const int runs[2] = {first, first + (epilogue.gated ? width : kRun)};
  const auto column_of = [&](int run, int product) {
    return runs[run] + quad() / 2 * kPack + 2 * product + quad() % 2;
  };
  uint2 up[2][4];
  const auto load_up = [&](int chunk) {
    const auto* all = reinterpret_cast<const uint2*>(tile.record + weights.up_at(chunk));
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int column = column_of(i / 4, i % 4);
      up[i / 4][i % 4] = column < weights.outputs() ? all[column * 4 + in_quad()] : uint2{};
    }
  };
  if (chunks > 0) load_up(0);
  const int rows[2] = {tile.row(quad()), tile.row(quad() + 8)};
  const auto has = [&](int run, int half) {
    return rows[half] >= 0 && runs[epilogue.gated ? 0 : run] + in_quad() * kPack < width;
  };

  await_previous();
  Pack<Out> products[2][2] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int run = i / 2, half = i % 2;
    if (!has(run, half)) continue;
    products[run][half] = load_pack(static_cast<const Out*>(args.product) +
                                    int64_t{rows[half]} * pitch_of(weights.outputs()) + runs[run] +
                                    in_quad() * kPack);
  }
  T* narrow = dynamic_shared<T>();  // [chunk][part][row][kRankChunk]
  for (int part = 0; part < weights.parts; ++part) {
    for (int chunk = 0; chunk < chunks_of(part); ++chunk)
      narrow[(chunk * weights.parts + part) * kThreads + threadIdx.x] =
          static_cast<T>(gather_narrow(args, tile, part, chunk));
  }
  __syncthreads();

  float sums[2][4][4] = {};
  for (int chunk = 0; chunk < chunks; ++chunk) {
    if (chunk > 0) load_up(chunk);
    for (int part = 0; part < weights.parts; ++part) {
      if (chunk >= chunks_of(part)) continue;
      const auto* own =
          reinterpret_cast<const uint2*>(narrow + (chunk * weights.parts + part) * kThreads) +
          lane_index();
      const Fragments left{own[0].x, own[kWarp].x, own[0].y, own[kWarp].y};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int column = column_of(i / 4, i % 4);
        const uint2 right = column >= weights.starts[part] && column < weights.starts[part + 1]
                                ? up[i / 4][i % 4]
                                : uint2{};
        multiply_add<T>(sums[i / 4][i % 4], left, {right.x, right.y}, 0);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int run = i / 2, half = i % 2;
    if (!has(run, half) || (epilogue.gated && run == 1)) continue;
    const auto element = [&](int of_run, int j) {
      return static_cast<float>(products[of_run][half].at[j]) +
             sums[of_run][j / 2][2 * half + j % 2];
    };
    const int column = runs[run] + in_quad() * kPack;
    const int64_t offset = int64_t{rows[half]} * pitch_of(width) + column;
    Pack<float> results;
#pragma unroll
    for (int j = 0; j < kPack; ++j) results.at[j] = element(run, j);
    if (epilogue.gated && epilogue.is_usual()) {
      const SigmoidGate gate(epilogue.activation);
#pragma unroll
      for (int j = 0; j < kPack; ++j) results.at[j] = gate(results.at[j], element(1, j));
    } else if (finishes) {
#pragma unroll
      for (int j = 0; j < kPack; ++j)
        results.at[j] = column + j < width ? activated(epilogue.activation, results.at[j],
                                                       epilogue.gated ? element(1, j) : 1)
                                           : 0;
    }
    accumulate<T>(results, epilogue.residual, offset);
    store_floats(static_cast<Out*>(args.out) + offset, results);
  }
}

}  // namespace

void narrow_product(const Queue& queue, const LowRankArgs& args) {
  const dim3 blocks(args.tiles.count * args.weights.parts * args.weights.splits());
  with_type(queue,
            [&]<typename T>() { launch<narrow_kernel<T>>(queue, {blocks, kThreads}, args); });
}

void narrow_lookup(const Queue& queue, const LowRankArgs& args, const State& state) {
  with_type(queue, [&]<typename T>() {
    launch<lookup_kernel<T>>(queue, {dim3(args.tiles.count), kThreads}, args, state);
  });
}

void wide_product(const Queue& queue, const LowRankArgs& args) {
  const Grid grid{dim3(args.tiles.count * ceil_div(width_of(args), block_outputs(args.epilogue))),
                  kThreads, size_t{2} * kThreads * args.weights.parts * args.weights.most_chunks};
  with_type(queue, [&]<typename T>() {
    if (args.epilogue.wide) return launch<wide_kernel<T, float>>(queue, grid, args);
    launch<wide_kernel<T, T>>(queue, grid, args);
  });
}

}  // namespace quire::cuda
