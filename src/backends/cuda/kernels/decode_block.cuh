#pragma once

// Attention for spans of one token, with norm, rotation and the cache write in the same kernel. A
// block takes one part of a context for the query heads of one key head. Each warp streams its own
// tiles of keys. The warps then merge their results, and the last block of a context merges those
// of all its parts. Spans with drafts are stored first, and a part may then have several tokens.
//
// A `Feed` brings one warp's tiles to shared memory. It has:
//   Source, Stage, Signals   a kernel argument, the `keys` and `values` of a tile, and shared state
//   look_up(key)             starts to find the pages of a tile, for `fetch`
//   fetch(pages, key, stage, turn)
//   await(turn)
//   kNarrow, kStages         whether the cache is in fp8, and the tiles of a ring

#include <algorithm>
#include <iterator>

#include "backends/cuda/kernels/flash.cuh"
#include "backends/cuda/kernels/partial.cuh"

namespace quire::cuda {

__device__ inline bool stores_own_heads(const AttentionArgs& args, const DecodePart& part) {
  return args.stores && part.fresh == 0;
}

// A context's last tile is moved back by this many positions, so that it ends with the token itself
// and holds none that were never written. The rows that it gains are hidden, and need not be read.
__device__ inline int setback(const DecodePart& part, int key) {
  return max(0, key + kKeyTile - 1 - part.position);
}

template <typename T, int kDim, typename Feed, int kRowTiles = 1>
class DecodeBlock {
 public:
  static constexpr int kBlockQueries = kRowTiles * kDecodeQueries;
  static constexpr int kResidents = kRowTiles == 1 ? 3 : 2;
  static constexpr int kWarps = kDim <= 128 ? 4 : 2;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kStages = Feed::kStages;
  using Source = typename Feed::Source;
  using Transform = HeadTransform<T, kDim>;

  union WarpMemory {
    typename Feed::Stage ring[kStages];
    float partials[kBlockQueries][Partial<kDim>::kPitch];
  };

  struct Shared {
    WarpMemory warps[kWarps];
    T heads[kBlockQueries + 2][kHeadPitch<kDim>];  // The queries, then the token's key and value.
    Transform transform;
    typename Feed::Signals signals[kWarps];
  };

  __device__ DecodeBlock(const AttentionArgs& args, const Rows& rows, const Source& source,
                         const DecodePart& part)
      : args_(args),
        part_(part),
        cache_(args, rows, part.row),
        shared_(aligned_shared<Shared>()),
        key_head_(blockIdx.x % args.key_heads),
        feed_(source, cache_, part, key_head_, shared_.signals[warp_index()]),
        first_key_(part.first_key + warp_index() * kKeyTile) {
    const int skipped = blockIdx.x / args.key_heads * kBlockQueries;
    first_head_ = key_head_ * args.group() + skipped;
    queries_ = min(kBlockQueries, args.group() * part.length - skipped);
  }

  __device__ void run(SplitScratch scratch) {
    const int own_page = cache_.page_at(part_.position);
    int pages[kStages];
#pragma unroll
    for (int i = 0; i < kStages; ++i) pages[i] = feed_.look_up(first_key_ + i * kStride);
    const auto fetch = [&](bool fresh) {
#pragma unroll
      for (int i = 0, key = first_key_; i < kStages; ++i, key += kStride) {
        if (has_fresh(key) == fresh) feed_.fetch(pages[i], key, ring()[i], i);
      }
    };
    fetch(false);
    if (part_.fresh == 0) shared_.transform.prepare(args_, part_.token, part_.position);

    await_previous();
    if (part_.fresh == 0) {
      prepare_heads();
    } else {
      fetch(true);
      load_queries();
    }
    if (stores_own_heads(args_, part_) && part_.position < part_.end_key &&
        blockIdx.x < args_.key_heads)
      store_own_heads(own_page);
    if (Feed::kNarrow && args_.narrow.type == Fp8::e5m2) {
      attend<Fp8::e5m2>();
    } else {
      attend<Fp8::e4m3>();
    }
    __syncthreads();
    merge(scratch);
  }

 private:
  static constexpr int kStride = kWarps * kKeyTile;
  static constexpr int kOwnKey = kBlockQueries;
  static constexpr int kOwnValue = kBlockQueries + 1;

  using Heads = decltype(Feed::Stage::keys);
  template <Fp8 kType = Fp8::e4m3>
  using Narrow = NarrowHeads<kType, Heads>;

  __device__ auto* ring() const { return shared_.warps[warp_index()].ring; }

  // Whether the kernel before this one writes any of the tile.
  __device__ bool has_fresh(int key) const {
    return part_.fresh > 0 && key + kKeyTile + part_.fresh > part_.position + 1;
  }

  // The block's queries go token by token. These count from the part's first.
  __device__ int token_of(int query) const { return part_.length > 1 ? query / args_.group() : 0; }
  __device__ int head_of(int query) const {
    return first_head_ + query - token_of(query) * args_.group();
  }

  __device__ void put_query(int row, const Pack<T>& pack) const {
    if (Feed::kNarrow) return Narrow<>::store_query(shared_.heads[row], Transform::column(), pack);
    store_pack(&shared_.heads[row][Transform::column()], pack);
  }

  // Those that store_heads has prepared.
  __device__ void load_queries() const {
    constexpr int kRowsAtOnce = kThreads / Transform::kLanes;
    const int column = Transform::column();
    const int first_row = threadIdx.x / Transform::kLanes;
    Pack<T> packs[kBlockQueries / kRowsAtOnce] = {};
#pragma unroll
    for (int i = 0, row = first_row; i < std::size(packs); ++i, row += kRowsAtOnce) {
      const T* qkv = static_cast<const T*>(args_.qkv) +
                     int64_t{part_.token + token_of(row)} * args_.qkv_width();
      if (row < queries_ && column < args_.head_dim)
        packs[i] = load_pack(qkv + head_of(row) * args_.head_dim + column);
    }
#pragma unroll
    for (int i = 0; i < std::size(packs); ++i) put_query(first_row + i * kRowsAtOnce, packs[i]);
    __syncthreads();
  }

  // Which of the token's heads goes to a row of shared memory, or -1.
  __device__ int head_in(int row) const {
    if (row < kOwnKey) return row < queries_ ? first_head_ + row : -1;
    return row <= kOwnValue && args_.stores
               ? args_.heads + (row - kOwnKey) * args_.key_heads + key_head_
               : -1;
  }

  // Plain loads, as waiting for asynchronous ones would mean waiting for the keys too.
  __device__ void prepare_heads() const {
    constexpr int kRowsAtOnce = kThreads / Transform::kLanes;
    const T* qkv = static_cast<const T*>(args_.qkv) + int64_t{part_.token} * args_.qkv_width();
    const int first_row = threadIdx.x / Transform::kLanes;
    HeadPiece pieces[ceil_div(kOwnValue + 1, kRowsAtOnce)];
#pragma unroll
    for (int i = 0; i < std::size(pieces); ++i) {
      const int head = head_in(first_row + i * kRowsAtOnce);
      pieces[i] = Transform::load(args_, head < 0 ? nullptr : qkv + head * args_.head_dim);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < std::size(pieces); ++i) {
      const int row = first_row + i * kRowsAtOnce;
      Pack<T> pack{};
      if (__any_sync(kAllLanes, head_in(row) >= 0))
        pack = shared_.transform.apply(args_, head_in(row), pieces[i]);
      if (row < kOwnKey) {
        put_query(row, pack);
      } else if (row <= kOwnValue) {
        store_pack(&shared_.heads[row][Transform::column()], pack);
      }
    }
    __syncthreads();
  }

  // By one warp. Calls `visit(half, column, pack)` for the token's key and value.
  template <typename Visit>
  __device__ void each_own_pack(Visit visit) const {
    const int column = lane_index() * kPack;
    if (column >= args_.head_dim) return;
    visit(Half::keys, column, load_pack(&shared_.heads[kOwnKey][column]));
    visit(Half::values, column, load_pack(&shared_.heads[kOwnValue][column]));
  }

  __device__ void store_own_heads(int page) const {
    if (warp_index() != kWarps - 1) return;
    each_own_pack([&](Half half, int column, const Pack<T>& pack) {
      cache_.store(page, part_.position, key_head_, half, column, pack);
    });
  }

  // The token's own key and value were not in the cache yet.
  __device__ void add_own_heads(typename Feed::Stage& stage) const {
    each_own_pack([&](Half half, int column, const Pack<T>& pack) {
      Heads& heads = half == Half::keys ? stage.keys : stage.values;
      if (!Feed::kNarrow) return store_pack(heads.at(kKeyTile - 1, column), pack);
      *reinterpret_cast<uint2*>(heads.at(kKeyTile - 1, column / 2)) = cache_.narrow(half, pack);
    });
  }

  // Leaves this warp's partial results in place of its ring.
  template <Fp8 kType>
  __device__ void attend() const {
    using Operand = std::conditional_t<Feed::kNarrow, __half, T>;
    using View = std::conditional_t<Feed::kNarrow, Narrow<kType>, Heads&>;
    Flash<Operand, kDim, kRowTiles, kKeyTile> flash(args_);
    const int first_seen = first_visible(part_.position, args_.window);
    for (int key = first_key_, turn = 0; key < part_.end_key; key += kStride, ++turn) {
      auto& stage = ring()[turn % kStages];
      const int pages = feed_.look_up(key + kStages * kStride);
      const bool is_last = part_.position - key < kKeyTile;
      feed_.await(turn);
      if (is_last && stores_own_heads(args_, part_)) add_own_heads(stage);
      __syncwarp();
      View keys(stage.keys);
      View values(stage.values);
      flash.score(reinterpret_cast<const Operand*>(shared_.heads[0]), keys);
      if (key + kKeyTile > part_.first_position() || key < first_seen) {
        const int gained = setback(part_, key);
        int own[2 * kRowTiles];
#pragma unroll
        for (int r = 0; r < 2 * kRowTiles; ++r)
          own[r] = part_.first_position() + token_of(flash.row_of(r));
        flash.mask([&](int r, int row) {
          return row < gained || args_.hides(own[r], key - gained + row);
        });
      }
      flash.mix(values);
      __syncwarp();
      feed_.fetch(pages, key + kStages * kStride, stage, turn + kStages);
    }
#pragma unroll
    for (int r = 0; r < 2 * kRowTiles; ++r) {
      const float total = flash.total(r);
      if (flash.row_of(r) >= queries_) continue;
      float* row = shared_.warps[warp_index()].partials[flash.row_of(r)];
      flash.each_mixed_pair(r, [&](int column, float x, float y) {
        if constexpr (Feed::kNarrow) {
          row[Narrow<>::value_column(column)] = x;
          row[Narrow<>::value_column(column + 1)] = y;
        } else {
          *reinterpret_cast<float2*>(row + column) = {x, y};
        }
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
    const auto index_of = [&](int query) {
      return (part_.first_partial + token_of(query)) * args_.heads + head_of(query);
    };
    const auto first_of = [&](int query) {
      return scratch.partials + index_of(query) * Result::kPitch;
    };
    const int split_stride = args_.heads * part_.length * Result::kPitch;
    const auto finish = [&](const Result& result, int query, int column) {
      result.template finish<T>(args_, part_.token + token_of(query), head_of(query), column);
    };

    each_result([&](int query, int column) {
      const Result result = Result::merge(shared_.warps[0].partials[query], column, kWarps,
                                          sizeof(WarpMemory) / sizeof(float));
      if (part_.splits == 1) return finish(result, query, column);
      result.save(first_of(query) + part_.split * split_stride, column);
    });
    if (part_.splits == 1 || scratch.arrivals == nullptr ||
        !arrives_last(scratch.arrivals + index_of(0)))
      return;
    each_result([&](int query, int column) {
      finish(Result::merge(first_of(query), column, part_.splits, split_stride), query, column);
    });
  }

  const AttentionArgs& args_;
  DecodePart part_;
  PagedCache<T> cache_;
  Shared& shared_;
  int key_head_;
  Feed feed_;
  int first_key_;  // Of this warp.
  int first_head_;
  int queries_;
};

template <typename Block>
__global__ __launch_bounds__(Block::kThreads, Block::kResidents) void decode_kernel(
    const __grid_constant__ typename Block::Source source,
    const __grid_constant__ AttentionArgs args, State state, SplitScratch scratch) {
  release_next();
  const DecodePart part = state.parts[blockIdx.y];
  // Filler leaves at once, to make room for the next kernel. The first part is never filler.
  if (part.row != kNoRow) Block(args, state.rows, source, within_window(args, part)).run(scratch);
}

template <typename Block>
void launch_decode(const Queue& queue, const typename Block::Source& source,
                   const AttentionArgs& args, const State& state, SplitScratch scratch,
                   DecodeGrid grid) {
  const dim3 blocks(args.key_heads * ceil_div(args.group(), Block::kBlockQueries), grid.parts);
  // Multiprocessors get equal shares of the bandwidth, so one with a third block would end late.
  const size_t least = grid.crowded ? 0 : queue.gpu.shared_bytes / 3 + 1024;
  launch<decode_kernel<Block>>(
      queue, {blocks, Block::kThreads, std::max(sizeof(typename Block::Shared), least)}, source,
      args, state, scratch);
}

}  // namespace quire::cuda
