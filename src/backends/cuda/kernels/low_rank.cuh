#pragma once

// What a block does of either product. It has a share of one tile, and calls `ready` before it
// reads what another block or kernel writes. Its time is a chain of loads, so it loads each thing
// once, and as early as it can.
//
// Operands go from global memory straight to the tensor cores. A sum does not care which of its
// terms a lane holds, so each lane takes neighbouring elements, the same of both operands.

#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/low_rank.h"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda::low_rank {

inline constexpr int kRows = AdapterTile::kRows;
inline constexpr int kThreads = kRows * kRankChunk;
inline constexpr int kWarps = kThreads / kWarp;
inline constexpr int kRun = 4 * kPack;  // The columns that a warp covers with a pack in each lane.

__device__ inline int quad() { return lane_index() / 4; }
__device__ inline int in_quad() { return lane_index() % 4; }

class Share {
 public:
  __device__ Share(const LowRankArgs& args, int tile, int index, int shares)
      : index_(index), shares_(shares) {
    __shared__ int own[kRows + kMaxParts];
    const AdapterTile& from = args.tiles.list[tile];
    const int row = from.rows[threadIdx.x % kRows];
    count = from.count;
    if (count > 0 && from.adapter != Span::kNoAdapter) {
      record = args.weights.record(from.adapter, from.matrix);
    }
    partials = args.partials + tile * args.weights.tile_floats();
    if (threadIdx.x < kRows) own[threadIdx.x] = threadIdx.x < count ? row : -1;
    if (threadIdx.x < kMaxParts)
      own[kRows + threadIdx.x] =
          record != nullptr ? reinterpret_cast<const int*>(record)[threadIdx.x] : 0;
    __syncthreads();
    own_ = own;
  }

  __device__ int row(int index) const { return own_[index]; }  // Negative for none.
  __device__ int chunks(int part) const { return own_[kRows + part]; }

  // Its stretch of the tile's items.
  __device__ int first(int items) const { return ceil_div(items * index_, shares_); }
  __device__ int end(int items) const { return ceil_div(items * (index_ + 1), shares_); }

  int count;
  const std::byte* record = nullptr;
  float* partials;

 private:
  int index_;
  int shares_;
  const int* own_;
};

// An item of the narrow product is one split of one part.
constexpr int narrow_items(const LowRankWeights& weights) {
  return weights.parts * weights.splits();
}

// Brings the `down` of the block's items into L2, and a like share of `up`.
__device__ inline void prefetch(const LowRankWeights& weights, const Share& share) {
  constexpr int kLine = 64;  // In elements.
  const int splits = weights.splits();
  const auto request = [&](size_t offset) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(share.record + offset));
  };
  for (int item = share.first(narrow_items(weights)); item < share.end(narrow_items(weights));
       ++item) {
    const int part = item / splits;
    const int input = item % splits * kNarrowSplit + threadIdx.x % kRankChunk * kLine;
    for (int chunk = 0; chunk < share.chunks(part); ++chunk) {
      if (input < weights.inputs)
        request(weights.down_at(chunk, part) +
                2 * (threadIdx.x / kRankChunk * pitch_of(weights.inputs) + input));
      for (int column =
               weights.starts[part] + (item % splits * kThreads + threadIdx.x) * kLine / kRankChunk;
           column < weights.starts[part + 1]; column += splits * kThreads * kLine / kRankChunk)
        request(weights.up_at(chunk) + column * 2 * kRankChunk);
    }
  }
}

// The norm's scale goes into the weights, and its factor is left to the wide product.
template <typename T, typename Ready>
__device__ void multiply_item(const LowRankArgs& args, const Share& share, int item, Ready ready) {
  constexpr int kRuns = kNarrowSplit / kWarps / kRun;
  __shared__ float sums_of_warps[kWarps][kRows][kRankChunk];
  __shared__ float squares_of_warps[kWarps][kRows];
  const LowRankWeights& weights = args.weights;
  const int part = item / weights.splits();
  const bool norms = args.norm.scale != nullptr;
  const int64_t pitch = pitch_of(weights.inputs);
  const int first =
      item % weights.splits() * kNarrowSplit + warp_index() * kRuns * kRun + in_quad() * kPack;
  const auto load_runs = [&](const T* row, uint4(&runs)[kRuns]) {
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const bool inside = row != nullptr && first + i * kRun < pitch;
      runs[i] = inside ? *reinterpret_cast<const uint4*>(row + first + i * kRun) : uint4{};
    }
  };
  const auto input = [&](int row) -> const T* {
    if (row < 0) return nullptr;
    return static_cast<const T*>(args.in) +
           (args.sources != nullptr ? args.sources[row] : row) * pitch;
  };

  for (int chunk = 0; chunk < share.chunks(part); ++chunk) {
    const T* rows = reinterpret_cast<const T*>(share.record + weights.down_at(chunk, part));
    uint4 down[2][kRuns];
    load_runs(rows + quad() * pitch, down[0]);
    load_runs(rows + (quad() + 8) * pitch, down[1]);
    if (norms) {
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
    }

    ready();
    uint4 x[2][kRuns];
    load_runs(input(share.row(quad())), x[0]);
    load_runs(input(share.row(quad() + 8)), x[1]);
    float sums[8] = {};
    float squares[8] = {};  // On the diagonal.
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const uint4 a = x[0][i], b = x[1][i], c = down[0][i], d = down[1][i];
      multiply_both<T>(sums, {a.x, b.x, a.y, b.y}, {c.x, c.y, d.x, d.y});
      multiply_both<T>(sums, {a.z, b.z, a.w, b.w}, {c.z, c.w, d.z, d.w});
      if (!norms) continue;
      multiply_both<T>(squares, {a.x, b.x, a.y, b.y}, {a.x, a.y, b.x, b.y});
      multiply_both<T>(squares, {a.z, b.z, a.w, b.w}, {a.z, a.w, b.z, b.w});
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int row = quad() + i / 2 % 2 * 8;
      const int column = i / 4 * 8 + 2 * in_quad() + i % 2;
      sums_of_warps[warp_index()][row][column] = sums[i];
      if (row == column) squares_of_warps[warp_index()][row] = squares[i];
    }
    __syncthreads();
    const int row = threadIdx.x / kRankChunk;
    float2 total{};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      total.x += sums_of_warps[warp][row][threadIdx.x % kRankChunk];
      total.y += squares_of_warps[warp][row];
    }
    float* out = share.partials + item * weights.split_floats();
    if (row < share.count) out[kRows + chunk * kThreads + threadIdx.x] = total.x;
    if (chunk == 0 && threadIdx.x % kRankChunk == 0) out[row] = total.y;
  }
}

template <typename T, typename Ready>
__device__ void multiply_narrow(const LowRankArgs& args, const Share& share, Ready ready) {
  const int items = narrow_items(args.weights);
  for (int item = share.first(items); item < share.end(items); ++item)
    multiply_item<T>(args, share, item, ready);
}

// A thread's element of one chunk of the narrow product.
__device__ inline float gather_narrow(const LowRankArgs& args, const Share& share, int part,
                                      int chunk) {
  const LowRankWeights& weights = args.weights;
  const int row = threadIdx.x / kRankChunk;
  const int splits = row < share.count ? weights.splits() : 0;
  const bool norms = args.norm.scale != nullptr;
  const float* partials = share.partials + part * splits * weights.split_floats();
  float sum = 0;
  float squares = 0;
  for (int first = 0; first < splits; first += kRankChunk) {
    const int own = first + threadIdx.x % kRankChunk;
    const float square =
        norms && own < splits ? __ldcg(partials + own * weights.split_floats() + row) : 0;
    float terms[kRankChunk] = {};
#pragma unroll
    for (int i = 0; i < kRankChunk; ++i) {
      if (first + i < splits)
        terms[i] = __ldcg(partials + (first + i) * weights.split_floats() + kRows +
                          chunk * kThreads + threadIdx.x);
    }
#pragma unroll
    for (const float term : terms) sum += term;
    squares += square;
  }
  squares = warp_sum<kRankChunk>(squares);
  return norms && splits > 0 ? sum * rsqrtf(squares / weights.inputs + args.norm.epsilon) : sum;
}

// An item of the wide product is this many outputs.
constexpr int item_outputs(const Epilogue& epilogue) {
  return kWarps * kRun * (epilogue.gated ? 1 : 2);
}
constexpr int width_of(const LowRankArgs& args) {
  return args.weights.outputs() / (args.epilogue.gated ? 2 : 1);
}
constexpr int wide_items(const LowRankArgs& args) {
  return ceil_div(width_of(args), item_outputs(args.epilogue));
}
constexpr size_t wide_shared_bytes(const LowRankWeights& weights) {
  return size_t{2} * kThreads * weights.parts * weights.most_chunks;
}

// Takes a lane's packs of a row's two runs, and writes what the epilogue makes of them.
template <typename T, typename Out>
__device__ void finish(const Epilogue& epilogue, Pack<float> results, const Pack<float>& values,
                       int valid, int64_t offset, void* out) {
  if (epilogue.gated && epilogue.is_usual()) {
    const SigmoidGate gate(epilogue.activation);
#pragma unroll
    for (int j = 0; j < kPack; ++j) results.at[j] = gate(results.at[j], values.at[j]);
  } else if (epilogue.gated || !epilogue.activation.is_identity()) {
#pragma unroll
    for (int j = 0; j < kPack; ++j)
      results.at[j] = j < valid ? activated(epilogue.activation, results.at[j],
                                            epilogue.gated ? values.at[j] : 1)
                                : 0;
  }
  accumulate<T>(results, epilogue.residual, offset);
  store_floats(static_cast<Out*>(out) + offset, results);
}

// A warp takes two runs of an item: neighbours, or gates and their values. Its four products for a
// run have their columns so ordered that a lane ends with a pack.
template <typename T, typename Out, bool kMayFinish>
class WideProduct {
 public:
  __device__ WideProduct(const LowRankArgs& args, const Share& share)
      : args_(args),
        weights_(args.weights),
        share_(share),
        epilogue_(kMayFinish ? args.epilogue : Epilogue{}),
        width_(width_of(args)),
        step_(item_outputs(epilogue_)),
        begin_(share.first(wide_items(args)) * step_),
        end_(share.end(wide_items(args)) * step_) {
    for (int part = 0; part < weights_.parts; ++part) chunks_ = max(chunks_, chunks_of(part));
  }

  // The weights of kAtOnce items are on their way together.
  template <int kAtOnce, typename Ready>
  __device__ void run(Ready ready) const {
    const bool must_write =
        epilogue_.gated || !epilogue_.activation.is_identity() || args_.product == nullptr;
    if (share_.count == 0 || (chunks_ == 0 && !must_write)) return;
    const int own = warp_index() * step_ / kWarps;
    for (int start = begin_; start < end_; start += kAtOnce * step_) {
      Up ups[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (chunks_ > 0 && start + i * step_ < end_) load(0, start + i * step_ + own, ups[i]);
      }
      if (start == begin_) {
        ready();
        gather();
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (start + i * step_ < end_) multiply(start + i * step_ + own, ups[i]);
      }
    }
  }

 private:
  using Up = uint2[8];             // For each product of both runs.
  using Sums = Pack<float>[2][2];  // By run, and half of the tile.

  // 0 for a part that lies outside the share.
  __device__ int chunks_of(int part) const {
    const bool inside =
        epilogue_.gated || (weights_.starts[part] < end_ && weights_.starts[part + 1] > begin_);
    return inside ? share_.chunks(part) : 0;
  }

  __device__ int apart() const { return epilogue_.gated ? width_ : kRun; }
  __device__ int column_of(int first, int i) const {
    return first + i / 4 * apart() + quad() / 2 * kPack + i % 4 * 2 + quad() % 2;
  }
  __device__ T* narrow(int chunk, int part) const {
    return dynamic_shared<T>() + (chunk * weights_.parts + part) * kThreads;
  }

  __device__ void load(int chunk, int first, Up& up) const {
    const auto* all =
        reinterpret_cast<const uint2*>(share_.record + weights_.up_at(chunk)) + in_quad();
#pragma unroll
    for (int i = 0; i < 8; ++i)
      up[i] = column_of(first, i) < weights_.outputs() ? all[column_of(first, i) * 4] : uint2{};
  }

  __device__ void gather() const {
    for (int part = 0; part < weights_.parts; ++part) {
      for (int chunk = 0; chunk < chunks_of(part); ++chunk)
        narrow(chunk, part)[threadIdx.x] =
            static_cast<T>(gather_narrow(args_, share_, part, chunk));
    }
    __syncthreads();
  }

  __device__ void add_chunk(int chunk, int first, const Up& up, Sums& sums) const {
    for (int part = 0; part < weights_.parts; ++part) {
      if (chunk >= chunks_of(part)) continue;
      const auto* own = reinterpret_cast<const uint2*>(narrow(chunk, part)) + lane_index();
      const Fragments left{own[0].x, own[kWarp].x, own[0].y, own[kWarp].y};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int column = column_of(first, i);
        const bool is_own = column >= weights_.starts[part] && column < weights_.starts[part + 1];
        float* top = sums[i / 4][0].at + i % 4 * 2;
        float* bottom = sums[i / 4][1].at + i % 4 * 2;
        float four[4] = {top[0], top[1], bottom[0], bottom[1]};
        multiply_add<T>(four, left, {is_own ? up[i].x : 0, is_own ? up[i].y : 0}, 0);
        top[0] = four[0], top[1] = four[1], bottom[0] = four[2], bottom[1] = four[3];
      }
    }
  }

  __device__ void multiply(int first, Up& up) const {
    const int column = first + in_quad() * kPack;
    const int64_t rows[2] = {share_.row(quad()), share_.row(quad() + 8)};
    const auto has = [&](int run, int half) {
      return rows[half] >= 0 && column + (epilogue_.gated ? 0 : run * kRun) < width_;
    };
    Sums sums = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!has(i / 2, i % 2) || args_.product == nullptr) continue;
      sums[i / 2][i % 2] =
          load_floats(static_cast<const Out*>(args_.product) +
                      rows[i % 2] * pitch_of(weights_.outputs()) + column + i / 2 * apart());
    }
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      if (chunk > 0) load(chunk, first, up);
      add_chunk(chunk, first, up, sums);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int run = i / 2, half = i % 2, own = column + run * kRun;
      if (has(run, half) && !(epilogue_.gated && run == 1))
        finish<T, Out>(epilogue_, sums[run][half], sums[1][half], width_ - own,
                       rows[half] * pitch_of(width_) + own, args_.out);
    }
  }

  const LowRankArgs& args_;
  const LowRankWeights& weights_;
  const Share& share_;
  Epilogue epilogue_;
  int width_;
  int step_;
  int begin_;
  int end_;
  int chunks_ = 0;
};

}  // namespace quire::cuda::low_rank
