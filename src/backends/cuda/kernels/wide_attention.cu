// Attention for heads that do not fit one warp's registers, on any GPU. Each of four warps holds a
// quarter of the block's queries' columns, and a quarter of their results'. The warps add up their
// shares of the scores through shared memory. A latent is read once, as keys and as values.

#include "backends/cuda/kernels/heads.cuh"
#include "backends/cuda/kernels/partial.cuh"

namespace quire::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kWarpKeys = kMaxWideKeys / kWarps;
constexpr int kWarpValues = kMaxWideValues / kWarps;
constexpr int kLanesPerRow = kThreads / kKeyTile;
constexpr int kStages = 4;

using Result = Partial<kMaxWideValues>;

template <typename T, int kRowTiles>
struct Shared {
  PaddedHeads<T, kKeyTile, kMaxWideKeys> ring[kStages];
  float4 scores[kWarps][2 * kRowTiles][kWarp];
};

// It has 16 * kRowTiles queries, from `first` on.
template <typename T, int kRowTiles>
class WideBlock {
 public:
  __device__ WideBlock(const AttentionArgs& args, const Rows& rows, const Queries& queries,
                       int first)
      : args_(args),
        cache_(args, rows, queries.tile.row),
        queries_(queries),
        shared_(*dynamic_shared<Shared<T, kRowTiles>>()),
        first_(first),
        column_(warp_index() * kWarpValues),
        begin_(queries.first_key(args, first)),
        end_(queries.last_key(args, min(first + 16 * kRowTiles, queries.count()) - 1) + 1) {}

  // Over those of these keys that its queries see. Both bounds are multiples of kKeyTile.
  __device__ void attend(int first_key, int end_key) {
    first_key = max(first_key, begin_ / kKeyTile * kKeyTile);
    const int shift = args_.latent_dim > 0 ? 0 : 1;  // Keys and values take turns at the ring.
    const int turns = max(0, ceil_div(min(end_key, end_) - first_key, kKeyTile)) << shift;
    const auto key_of = [&](int turn) { return first_key + (turn >> shift) * kKeyTile; };
    int page = look_up(first_key);
    const auto fetch = [&](int turn) {
      if (turn < turns)
        fetch_tile(page, key_of(turn), static_cast<Half>(turn & shift),
                   shared_.ring[turn % kStages]);
      commit_copies();
      page = look_up(key_of(turn + 1));
    };

    await_previous();
#pragma unroll 1
    for (int turn = 0; turn < kStages - 1; ++turn) fetch(turn);
    load_queries();
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn) {
      await_copies<kStages - 2>();
      __syncthreads();
      fetch(turn + kStages - 1);
      if ((turn & shift) == 0) score(shared_.ring[turn % kStages]);
      if (shift == 0) __syncthreads();
      if ((turn & shift) == shift) mix(shared_.ring[turn % kStages], key_of(turn));
    }
  }

  __device__ void write() {
#pragma unroll
    for (int t = 0; t < kRowTiles; ++t) {
      softmaxes_[t].add_sinks(args_, [&](int row) { return queries_.head(first_ + 16 * t + row); });
      softmaxes_[t].template write<T>(args_, mixed_[t], args_.value_dim() - column_, [&](int row) {
        const int64_t start = queries_.result(args_, first_ + 16 * t + row);
        return start < 0 ? start : start + column_;
      });
    }
  }

  // `partials` has a row for each query head.
  __device__ void save(float* partials) const {
#pragma unroll
    for (int r = 0; r < 2 * kRowTiles; ++r) {
      const float2 softmax{softmaxes_[r / 2].top(r % 2), softmaxes_[r / 2].total(r % 2)};
      if (query_of(r) >= queries_.count()) continue;
      float* row = partials + queries_.head(query_of(r)) * Result::kPitch;
#pragma unroll
      for (int i = r % 2 * 2; i < kWarpValues / 2; i += 4) {
        *reinterpret_cast<float2*>(row + column_ + column_of(i)) = {mixed_[r / 2][i],
                                                                    mixed_[r / 2][i + 1]};
      }
      if (column_ + lane_index() % 4 == 0)
        *reinterpret_cast<float2*>(row + kMaxWideValues) = softmax;
    }
  }

 private:
  using Tile = PaddedHeads<T, kKeyTile, kMaxWideKeys>;

  // Of the lane's row r.
  __device__ int query_of(int r) const { return first_ + 8 * r + lane_index() / 4; }

  __device__ void load_queries() {
#pragma unroll
    for (int r = 0; r < 2 * kRowTiles; ++r) {
      const T* query = static_cast<const T*>(args_.qkv) +
                       queries_.offset(query_of(r), args_.qkv_width(), args_.head_dim);
      const int size = query_of(r) < queries_.count() ? args_.head_dim : 0;
      last_keys_[r] = queries_.last_key(args_, query_of(r));
#pragma unroll
      for (int i = 0; i < kWarpKeys / 8; ++i) {
        const int column = warp_index() * kWarpKeys + 8 * i + lane_index() % 4 * 2;
        own_queries_[r / 2][i / 2].at[i % 2 * 2 + r % 2] =
            column < size ? *reinterpret_cast<const uint32_t*>(query + column) : 0;
      }
    }
  }

  // The page of this thread's row of a tile, or -1.
  __device__ int look_up(int key) const {
    const int position = key + threadIdx.x / kLanesPerRow;
    return position >= begin_ && position < end_ ? cache_.page_at(position) : -1;
  }

  // Zeros stand in for all that is not there.
  __device__ void fetch_tile(int page, int key, Half half, Tile& tile) const {
    const int row = threadIdx.x / kLanesPerRow;
    const T* head = cache_.head_at(max(page, 0), key + row, queries_.key_head, half);
    const int size = page < 0 ? 0 : args_.head_dim;
#pragma unroll
    for (int start = 0; start < kMaxWideKeys; start += kLanesPerRow * kPack) {
      const int column = start + threadIdx.x % kLanesPerRow * kPack;
      copy_async(tile.at(row, column), head + (column < size ? column : 0), column < size);
    }
  }

  __device__ void score(Tile& keys) const {
    const int lane = lane_index();
    const T* row = keys.at(lane % 8 + lane / 16 * 8, warp_index() * kWarpKeys + lane / 8 % 2 * 8);
    float sums[kRowTiles][8] = {};
#pragma unroll
    for (int i = 0; i < kWarpKeys / 16; ++i) {
      const Fragments k = load_fragments(row + 16 * i);
#pragma unroll
      for (int t = 0; t < kRowTiles; ++t) multiply_both<T>(sums[t], own_queries_[t][i], k);
    }
#pragma unroll
    for (int i = 0; i < 2 * kRowTiles; ++i) {
      const float* four = sums[i / 2] + i % 2 * 4;
      shared_.scores[warp_index()][i][lane] = {four[0], four[1], four[2], four[3]};
    }
  }

  __device__ Fragments weigh(int t, int key) {
    float scores[8] = {};
#pragma unroll
    for (int i = 0; i < 2 * kWarps; ++i) {
      const float4 share = shared_.scores[i / 2][2 * t + i % 2][lane_index()];
      float* four = scores + i % 2 * 4;
      four[0] += share.x;
      four[1] += share.y;
      four[2] += share.z;
      four[3] += share.w;
    }
    RunningSoftmax& softmax = softmaxes_[t];
    softmax.cap(scores, args_);
    softmax.mask(scores, [&](int half, int column) {
      return args_.hides(last_keys_[2 * t + half] - key, column);
    });
    softmax.soften(scores, softmax.scale_of(args_));
    if (softmax.has_risen()) softmax.rescale(mixed_[t]);
    return as_fragments<T>(scores);
  }

  // Columns past the last value reach only sums that are dropped.
  __device__ void mix(Tile& values, int key) {
    Fragments weights[kRowTiles];
#pragma unroll
    for (int t = 0; t < kRowTiles; ++t) weights[t] = weigh(t, key);
    if (column_ >= args_.value_dim()) return;
    const T* row = values.at(lane_index() % 16,
                             args_.head_dim - args_.value_dim() + column_ + lane_index() / 16 * 8);
#pragma unroll
    for (int column = 0; column < kWarpValues; column += 16) {
      const Fragments v = load_transposed_fragments(row + column);
#pragma unroll
      for (int t = 0; t < kRowTiles; ++t) multiply_both<T>(mixed_[t] + column / 2, weights[t], v);
    }
  }

  const AttentionArgs& args_;
  PagedCache<T> cache_;
  Queries queries_;
  Shared<T, kRowTiles>& shared_;
  int first_;
  int column_;  // This warp's first of the values.
  int begin_;   // The positions that any query of the block sees.
  int end_;
  int last_keys_[2 * kRowTiles];
  Fragments own_queries_[kRowTiles][kWarpKeys / 16];
  RunningSoftmax softmaxes_[kRowTiles];
  float mixed_[kRowTiles][kWarpValues / 2] = {};
};

// With no `partials`, a row of blocks takes a tile, and otherwise a part.
template <typename T, int kRowTiles>
__global__ __launch_bounds__(kThreads,
                             2) void wide_kernel(const __grid_constant__ AttentionArgs args,
                                                 State state, float* partials) {
  release_next();
  DecodePart part{.end_key = 1 << 30};
  if (partials != nullptr) part = within_window(args, state.parts[blockIdx.y]);
  const QueryTile tile = partials == nullptr
                             ? state.tiles[blockIdx.y]
                             : QueryTile{part.row, part.position, part.token, 1, part.position + 1};
  const Queries queries{tile, args.group(), static_cast<int>(blockIdx.x % args.key_heads)};
  const int first = blockIdx.x / args.key_heads * 16 * kRowTiles;
  if (tile.row == kNoRow || first >= queries.count()) return;
  WideBlock<T, kRowTiles> block(args, state.rows, queries, first);
  block.attend(part.first_key, part.end_key);
  if (part.splits == 1) return block.write();
  block.save(partials + (part.first_partial + part.split) * args.heads * Result::kPitch);
}

void attend(const Queue& queue, const AttentionArgs& args, const State& state, int count,
            int tokens, float* partials) {
  const int queries = args.group() * tokens;
  const auto run = [&]<typename T, int kRowTiles>() {
    const dim3 blocks(args.key_heads * ceil_div(queries, 16 * kRowTiles), count);
    launch<wide_kernel<T, kRowTiles>>(queue, {blocks, kThreads, sizeof(Shared<T, kRowTiles>)}, args,
                                      state, partials);
  };
  with_type(queue, [&]<typename T>() {
    queries <= 16 ? run.template operator()<T, 1>() : run.template operator()<T, 2>();
  });
}

}  // namespace

void wide_tile_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                         int tiles, int tile_tokens) {
  attend(queue, args, state, tiles, tile_tokens, nullptr);
}

void wide_part_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                         SplitScratch scratch, int parts) {
  attend(queue, args, state, parts, 1, scratch.partials);
  merge_splits(queue, args, state, scratch, parts, 1);
}

}  // namespace quire::cuda
