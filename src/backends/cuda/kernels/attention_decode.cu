// Attention for spans of one token, with norm, rotation and the cache write in the same kernel. A
// block takes one part of a context for the query heads of one key head. Each warp streams its own
// tiles of keys. The warps then merge their results, and the last block of a context merges those
// of all its parts.

#include <algorithm>
#include <iterator>

#include "backends/cuda/kernels/flash.cuh"

namespace quire::cuda {
namespace {

constexpr int kMaxQueries = 16;  // A larger group takes several blocks.
constexpr int kStages = 2;

// A stretch of context's share in four columns of a result. In memory, a row of partial results is
// the mix, then the top and the total.
template <int kDim>
struct Partial {
  static constexpr int kPitch = kDim + 4;

  float4 mixed{};
  float top = kLowestScore;
  float total = 0;

  // Of `count` rows that lie `stride` apart.
  __device__ static Partial merge(const float* row, int column, int count, int stride) {
    Partial sum;
#pragma unroll 8
    for (int i = 0; i < count; ++i, row += stride) {
      const float4 mixed = *reinterpret_cast<const float4*>(row + column);
      const float2 softmax = *reinterpret_cast<const float2*>(row + kDim);
      const float top = fmaxf(sum.top, softmax.x);
      const float a = fast_exp2(sum.top - top);
      const float b = fast_exp2(softmax.x - top);
      sum = {{a * sum.mixed.x + b * mixed.x, a * sum.mixed.y + b * mixed.y,
              a * sum.mixed.z + b * mixed.z, a * sum.mixed.w + b * mixed.w},
             top,
             a * sum.total + b * softmax.y};
    }
    return sum;
  }

  __device__ void save(float* row, int column) const {
    *reinterpret_cast<float4*>(row + column) = mixed;
    if (column == 0) *reinterpret_cast<float2*>(row + kDim) = {top, total};
  }

  template <typename T>
  __device__ void finish(T* out) const {
    const float factor = 1 / total;
    *reinterpret_cast<uint2*>(out) = {pair_of<T>(mixed.x * factor, mixed.y * factor),
                                      pair_of<T>(mixed.z * factor, mixed.w * factor)};
  }
};

template <typename T, int kDim>
class DecodeBlock {
 public:
  static constexpr int kWarps = kDim <= 128 ? 4 : 2;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kPitch = kHeadPitch<kDim>;

  struct Stage {
    T keys[kKeyTile * kPitch];
    T values[kKeyTile * kPitch];
  };

  union WarpMemory {
    Stage ring[kStages];
    float partials[kMaxQueries][Partial<kDim>::kPitch];
  };

  struct Shared {
    WarpMemory warps[kWarps];
    T heads[kMaxQueries + 2][kPitch];  // The queries, then the token's own key and value.
    HeadTransform<T, kDim> transform;
  };

  __device__ DecodeBlock(const AttentionArgs& args, const Rows& rows, const DecodePart& part)
      : args_(args), part_(part), cache_(args, rows, part.row), shared_(*dynamic_shared<Shared>()) {
    key_head_ = blockIdx.x % args.key_heads;
    const int skipped = blockIdx.x / args.key_heads * kMaxQueries;
    first_head_ = key_head_ * args.group() + skipped;
    queries_ = min(kMaxQueries, args.group() - skipped);
    const int tiles = part.position / kKeyTile + 1;
    const auto boundary = [&](int split) {
      return (tiles / part.splits * split + min(split, tiles % part.splits)) * kKeyTile;
    };
    first_key_ = boundary(part.split) + warp_index() * kKeyTile;
    end_ = boundary(part.split + 1);
  }

  __device__ void run(SplitScratch scratch) {
    const int own_page = cache_.page_at(part_.position);
    int pages[kStages];
#pragma unroll
    for (int i = 0; i < kStages; ++i) pages[i] = look_up(first_key_ + i * kStride);
#pragma unroll
    for (int i = 0; i < kStages; ++i) fetch(pages[i], first_key_ + i * kStride, ring()[i]);
    shared_.transform.prepare(args_, part_.position);

    await_previous();
    prepare_heads();
    if (part_.position < end_ && blockIdx.x < args_.key_heads) store_own_heads(own_page);
    attend();
    __syncthreads();
    merge(scratch);
  }

 private:
  static constexpr int kStride = kWarps * kKeyTile;
  static constexpr int kPacks = kDim / kPack;
  static constexpr int kOwnKey = kMaxQueries;
  static constexpr int kOwnValue = kMaxQueries + 1;

  __device__ Stage* ring() const { return shared_.warps[warp_index()].ring; }

  // The token's own key and value are not in the cache yet.
  __device__ int look_up(int key) const { return cache_.look_up(key, min(end_, part_.position)); }

  __device__ void fetch(int pages, int key, Stage& stage) const {
    if (key < end_) {
      cache_.template fetch<kDim, Fetch::ahead>(pages, key, key_head_, Half::keys, stage.keys);
      cache_.template fetch<kDim, Fetch::ahead>(pages, key, key_head_, Half::values, stage.values);
    }
    commit_copies();
  }

  __device__ void prepare_heads() const {
    const T* qkv = static_cast<const T*>(args_.qkv) + int64_t{part_.token} * args_.qkv_width();
    const int column = threadIdx.x % kPacks * kPack;
    constexpr int kRowsAtOnce = kThreads / kPacks;
    // Plain loads, as waiting for asynchronous ones would mean waiting for the keys too.
    uint4 packs[ceil_div(kOwnValue + 1, kRowsAtOnce)] = {};
#pragma unroll
    for (int i = 0; i < std::size(packs); ++i) {
      const int row = i * kRowsAtOnce + threadIdx.x / kPacks;
      const int head = row < kOwnKey ? first_head_ + row
                                     : args_.heads + (row - kOwnKey) * args_.key_heads + key_head_;
      if ((row < queries_ || row == kOwnKey || row == kOwnValue) && column < args_.head_dim) {
        packs[i] = *reinterpret_cast<const uint4*>(qkv + head * args_.head_dim + column);
      }
    }
#pragma unroll
    for (int i = 0; i < std::size(packs); ++i) {
      const int row = i * kRowsAtOnce + threadIdx.x / kPacks;
      if (row <= kOwnValue) *reinterpret_cast<uint4*>(&shared_.heads[row][column]) = packs[i];
    }
    __syncthreads();
    for (int i = warp_index(); i <= queries_; i += kWarps) {
      shared_.transform.apply(args_, i == queries_, shared_.heads[i == queries_ ? kOwnKey : i]);
    }
    __syncthreads();
  }

  // By one warp.
  __device__ void copy_own_heads(T* key, T* value) const {
    const int column = lane_index() * kPack;
    if (column >= args_.head_dim) return;
    store_pack(key + column, load_pack(&shared_.heads[kOwnKey][column]));
    store_pack(value + column, load_pack(&shared_.heads[kOwnValue][column]));
  }

  __device__ void store_own_heads(int page) const {
    if (warp_index() != kWarps - 1) return;
    copy_own_heads(cache_.head_at(page, part_.position, key_head_, Half::keys),
                   cache_.head_at(page, part_.position, key_head_, Half::values));
  }

  // Leaves this warp's partial results in place of its ring.
  __device__ void attend() const {
    Flash<T, kDim, 1, kKeyTile> flash(args_.scale);
    for (int key = first_key_, turn = 0; key < end_; key += kStride, ++turn) {
      Stage& stage = ring()[turn % kStages];
      const int pages = look_up(key + kStages * kStride);
      const int own = part_.position - key;
      await_copies<kStages - 1>();
      __syncwarp();
      if (own < kKeyTile) {
        copy_own_heads(stage.keys + own * kPitch, stage.values + own * kPitch);
        __syncwarp();
      }
      flash.score(shared_.heads[0], stage.keys);
      flash.mask([&](int) { return own; });
      flash.mix(stage.values);
      __syncwarp();
      fetch(pages, key + kStages * kStride, stage);
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float total = flash.total(r);
      if (flash.row_of(r) >= queries_) continue;
      float* row = shared_.warps[warp_index()].partials[flash.row_of(r)];
      flash.each_mixed_pair(r, [&](int column, float x, float y) {
        *reinterpret_cast<float2*>(row + column) = {x, y};
      });
      if (lane_index() % 4 == 0) *reinterpret_cast<float2*>(row + kDim) = {flash.top(r), total};
    }
  }

  // Shares out the block's results, four columns at a time.
  template <typename Visit>
  __device__ void each_result(Visit visit) const {
    const int column = threadIdx.x % (kDim / 4) * 4;
    if (column >= args_.head_dim) return;
    for (int query = threadIdx.x / (kDim / 4); query < queries_; query += kThreads / (kDim / 4)) {
      visit(query, column);
    }
  }

  __device__ bool arrives_last(int* arrivals) const {
    __threadfence();
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
      last = atomicAdd(arrivals, 1) == part_.splits - 1;
      if (last) *arrivals = 0;
      __threadfence();
    }
    return __syncthreads_or(last);
  }

  __device__ void merge(SplitScratch scratch) const {
    using Result = Partial<kDim>;
    T* out = static_cast<T*>(args_.out) +
             (int64_t{part_.token} * args_.heads + first_head_) * args_.head_dim;
    const int meeting = part_.first_partial * args_.heads + first_head_;
    float* partials = scratch.partials + meeting * Result::kPitch;
    const int split_stride = args_.heads * Result::kPitch;

    each_result([&](int query, int column) {
      const Result result = Result::merge(shared_.warps[0].partials[query], column, kWarps,
                                          sizeof(WarpMemory) / sizeof(float));
      if (part_.splits == 1) return result.finish(out + query * args_.head_dim + column);
      result.save(partials + part_.split * split_stride + query * Result::kPitch, column);
    });
    if (part_.splits == 1 || !arrives_last(scratch.arrivals + meeting)) return;
    each_result([&](int query, int column) {
      Result::merge(partials + query * Result::kPitch, column, part_.splits, split_stride)
          .finish(out + query * args_.head_dim + column);
    });
  }

  const AttentionArgs& args_;
  DecodePart part_;
  PagedCache<T> cache_;
  Shared& shared_;
  int key_head_;
  int first_head_;
  int queries_;
  int first_key_;  // Of this warp.
  int end_;
};

template <typename T, int kDim>
__global__ __launch_bounds__(DecodeBlock<T, kDim>::kThreads,
                             3) void decode_kernel(const __grid_constant__ AttentionArgs args,
                                                   State state, SplitScratch scratch) {
  release_next();
  const DecodePart part = state.parts[blockIdx.y];
  // Filler leaves at once, to make room for the next kernel. The first part is never filler.
  if (part.row != kNoRow) DecodeBlock<T, kDim>(args, state.rows, part).run(scratch);
}

}  // namespace

void decode_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                      SplitScratch scratch, int parts, bool crowded) {
  const dim3 blocks(args.key_heads * ceil_div(args.group(), kMaxQueries), parts);
  with_head(queue, args.head_dim, [&]<typename T, int kDim>() {
    using Block = DecodeBlock<T, kDim>;
    // Multiprocessors get equal shares of the bandwidth, so one with a third block would end late.
    const size_t least = crowded ? 0 : queue.gpu.shared_bytes / 3 + 1024;
    launch<decode_kernel<T, kDim>>(
        queue, {blocks, Block::kThreads, std::max(sizeof(typename Block::Shared), least)}, args,
        state, scratch);
  });
}

}  // namespace quire::cuda
