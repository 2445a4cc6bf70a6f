// Attention for heads whose results do not fit one warp's registers, on any GPU. Two warps score
// the same 16 queries, and each mixes half of the values. A latent is read once, as keys and as
// values.

#include "backends/cuda/kernels/heads.cuh"
#include "backends/cuda/kernels/partial.cuh"

namespace quire::cuda {
namespace {

constexpr int kQueries = 32;
constexpr int kHalf = kMaxWideValues / 2;
constexpr int kThreads = kQueries / 16 * 2 * kWarp;
constexpr int kLanesPerRow = kThreads / kKeyTile;
constexpr int kStages = 3;

using Result = Partial<kMaxWideValues>;

template <typename T>
struct Shared {
  PaddedHeads<T, kQueries, kMaxWideKeys> queries;
  PaddedHeads<T, kKeyTile, kMaxWideKeys> ring[kStages];
};

template <typename T>
class WideBlock {
 public:
  // The block has the queries from `first` on.
  __device__ WideBlock(const AttentionArgs& args, const Rows& rows, const Queries& queries,
                       int first)
      : args_(args),
        cache_(args, rows, queries.tile.row),
        queries_(queries),
        shared_(*dynamic_shared<Shared<T>>()),
        first_(first),
        own_(first + warp_index() / 2 * 16),
        column_(warp_index() % 2 * kHalf),
        begin_(queries.first_key(args, first)),
        end_(queries.last_key(args, min(first + kQueries, queries.count()) - 1) + 1) {}

  // Over those of these keys that its queries see. Both bounds are multiples of kKeyTile.
  __device__ void attend(int first_key, int end_key) {
    first_key = max(first_key, begin_ / kKeyTile * kKeyTile);
    const int shift = args_.latent_dim > 0 ? 0 : 1;  // Keys and values take turns at the ring.
    const int turns = max(0, ceil_div(min(end_key, end_) - first_key, kKeyTile)) << shift;
    const auto key_of = [&](int turn) { return first_key + (turn >> shift) * kKeyTile; };
    const auto fetch = [&](int turn) {
      if (turn < turns)
        fetch_tile(key_of(turn), static_cast<Half>(turn & shift), shared_.ring[turn % kStages]);
      commit_copies();
    };
    fetch_queries();
    for (int turn = 0; turn < kStages - 1; ++turn) fetch(turn);

    Fragments weights{};
    for (int turn = 0; turn < turns; ++turn) {
      await_copies<kStages - 2>();
      __syncthreads();
      fetch(turn + kStages - 1);
      if (!has_results()) continue;
      if ((turn & shift) == 0) weights = weigh(shared_.ring[turn % kStages], key_of(turn));
      if ((turn & shift) == shift) mix(weights, shared_.ring[turn % kStages]);
    }
    await_copies();
  }

  __device__ void write() {
    if (!has_results()) return;
    softmax_.add_sinks(args_, [&](int row) { return queries_.head(own_ + row); });
    softmax_.write<T>(mixed_, args_.value_dim() - column_, [&](int row) {
      T* out = queries_.out<T>(args_, own_ + row);
      return out != nullptr ? out + column_ : nullptr;
    });
  }

  // `partials` has a row for each query head.
  __device__ void save(float* partials) const {
    if (!has_results()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = softmax_.total(half);
      const int query = own_ + 8 * half + lane_index() / 4;
      if (query >= queries_.count()) continue;
      float* row = partials + queries_.head(query) * Result::kPitch;
#pragma unroll
      for (int i = 2 * half; i < kHalf / 2; i += 4) {
        *reinterpret_cast<float2*>(row + column_ + column_of(i)) = {mixed_[i], mixed_[i + 1]};
      }
      if (column_ + lane_index() % 4 == 0)
        *reinterpret_cast<float2*>(row + kMaxWideValues) = {softmax_.top(half), total};
    }
  }

 private:
  using Tile = PaddedHeads<T, kKeyTile, kMaxWideKeys>;

  __device__ bool has_results() const {
    return own_ < queries_.count() && column_ < args_.value_dim();
  }

  // A null head is zeros.
  __device__ void fetch_row(const T* head, T* to) const {
    for (int column = threadIdx.x % kLanesPerRow * kPack; column < round_up(args_.head_dim, 16);
         column += kLanesPerRow * kPack) {
      const bool present = head != nullptr && column < args_.head_dim;
      copy_async(to + column, present ? head + column : args_.qkv, present);
    }
  }

  __device__ void fetch_queries() const {
    for (int row = threadIdx.x / kLanesPerRow; row < kQueries; row += kKeyTile) {
      const T* query = static_cast<const T*>(args_.qkv) +
                       queries_.offset(first_ + row, args_.qkv_width(), args_.head_dim);
      fetch_row(first_ + row < queries_.count() ? query : nullptr, shared_.queries.at(row, 0));
    }
  }

  __device__ void fetch_tile(int key, Half half, Tile& tile) const {
    const int row = threadIdx.x / kLanesPerRow;
    const int position = key + row;
    const bool present = position >= begin_ && position < end_;
    fetch_row(present ? cache_.head_at(cache_.page_at(position), position, queries_.key_head, half)
                      : nullptr,
              tile.at(row, 0));
  }

  __device__ Fragments weigh(Tile& keys, int key) {
    const int lane = lane_index();
    const T* query_row = shared_.queries.at(own_ - first_ + lane % 16, lane / 16 * 8);
    const T* key_row = keys.at(lane % 8 + lane / 16 * 8, lane / 8 % 2 * 8);
    float scores[8] = {};
    float more[8] = {};  // A second chain of sums.
#pragma unroll 3
    for (int column = 0; column < args_.head_dim; column += 32) {
      multiply_both<T>(scores, load_fragments(query_row + column),
                       load_fragments(key_row + column));
      if (column + 16 >= args_.head_dim) break;
      multiply_both<T>(more, load_fragments(query_row + column + 16),
                       load_fragments(key_row + column + 16));
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) scores[i] += more[i];
    softmax_.cap(scores, args_);
    const int last[2] = {queries_.last_key(args_, own_ + lane / 4),
                         queries_.last_key(args_, own_ + 8 + lane / 4)};
    softmax_.mask(scores,
                  [&](int half, int column) { return args_.hides(last[half] - key, column); });
    softmax_.soften(scores, softmax_.scale_of(args_));
    softmax_.rescale(mixed_);
    return as_fragments<T>(scores);
  }

  // What lies past the last value reaches only sums that are dropped.
  __device__ void mix(const Fragments& weights, Tile& values) {
    const T* row = values.at(lane_index() % 16,
                             args_.head_dim - args_.value_dim() + column_ + lane_index() / 16 * 8);
#pragma unroll
    for (int column = 0; column < kHalf; column += 16) {
      if (column_ + column < args_.value_dim())
        multiply_both<T>(mixed_ + column / 2, weights, load_transposed_fragments(row + column));
    }
  }

  const AttentionArgs& args_;
  PagedCache<T> cache_;
  Queries queries_;
  Shared<T>& shared_;
  int first_;
  int own_;     // The first query of this warp,
  int column_;  // and its first column of the values.
  int begin_;   // The positions that any query of the block sees.
  int end_;
  RunningSoftmax softmax_;
  float mixed_[kHalf / 2] = {};
};

// With no `partials`, a row of blocks takes a tile, and otherwise a part.
template <typename T>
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
  const int first = blockIdx.x / args.key_heads * kQueries;
  if (tile.row == kNoRow || first >= queries.count()) return;
  WideBlock<T> block(args, state.rows, queries, first);
  await_previous();
  block.attend(part.first_key, part.end_key);
  if (part.splits == 1) return block.write();
  block.save(partials + (part.first_partial + part.split) * args.heads * Result::kPitch);
}

// A block takes one head of a context that is split.
template <typename T>
__global__ void merge_kernel(const __grid_constant__ AttentionArgs args, State state,
                             const float* partials) {
  release_next();
  const DecodePart part = state.parts[blockIdx.y];
  const bool merges = part.splits > 1 && part.split == 0;
  if (merges || blockIdx.y == 0) await_previous();
  const int column = threadIdx.x * 4;
  if (!merges || column >= args.value_dim()) return;
  const int head = blockIdx.x;
  Result::merge(partials + (part.first_partial * args.heads + head) * Result::kPitch, column,
                part.splits, args.heads * Result::kPitch)
      .finish(args, head,
              static_cast<T*>(args.out) +
                  (int64_t{part.token} * args.heads + head) * args.value_dim() + column);
}

void attend(const Queue& queue, const AttentionArgs& args, const State& state, int count,
            int tokens, float* partials) {
  const dim3 blocks(args.key_heads * ceil_div(args.group() * tokens, kQueries), count);
  with_type(queue, [&]<typename T>() {
    launch<wide_kernel<T>>(queue, {blocks, kThreads, sizeof(Shared<T>)}, args, state, partials);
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
  with_type(queue, [&]<typename T>() {
    launch<merge_kernel<T>>(queue, {dim3(args.heads, parts), kMaxWideValues / 4}, args, state,
                            scratch.partials);
  });
}

}  // namespace quire::cuda
