// Attention in two kernels, for prefill, and for decoding that must give the same bits. One
// prepares the heads and fills the cache, and a second attends over the pages.

#include "backends/cuda/kernels/flash.cuh"

namespace quire::cuda {
namespace {

constexpr int kStoreThreads = 256;
constexpr int kKeys = 64;  // At a time. Only this sets the order of the sums.

// A block for a tile of a longer span, or for a span of one token.
template <int kDim, bool kDecodes>
struct Team {
  static constexpr int kWarps = kDecodes ? 1 : 4;
  static constexpr int kThreads = kWarps * kWarp;
  // As many queries as a warp has the registers for.
  static constexpr int kRowTiles = kDim <= 128 && !kDecodes ? 2 : 1;
  static constexpr int kQueries = kWarps * 16 * kRowTiles;
  static constexpr int kWarpKeys = kKeys / kWarps;  // That each fetches.

  __device__ static PrefillTile tile(const State& state) {
    if constexpr (kDecodes) {
      const DecodePart part = state.parts[blockIdx.y];
      return {part.row, part.position, part.token, part.row == kNoRow ? 0 : 1};
    } else {
      return state.tiles[blockIdx.y];
    }
  }
};

// A block takes one token. Its queries go back in place, and its keys and values to the cache.
template <typename T>
__global__ __launch_bounds__(kStoreThreads) void store_kernel(
    const __grid_constant__ AttentionArgs args, State state, bool all) {
  __shared__ HeadTransform<T, kMaxHeadDim> transform;
  release_next();
  const TokenPlace place = state.places[blockIdx.x];
  if (place.row == kNoRow || (place.decodes && !all)) return;
  const PagedCache<T> cache(args, state.rows, place.row);
  const int page = cache.page_at(place.position);
  transform.prepare(args, place.position);

  await_previous();
  T* heads = dynamic_shared<T>();
  T* qkv = static_cast<T*>(args.qkv) + int64_t{blockIdx.x} * args.qkv_width();
  for (int i = threadIdx.x * kPack; i < args.qkv_width(); i += kStoreThreads * kPack) {
    copy_async(heads + i, qkv + i);
  }
  commit_copies();
  await_copies();
  __syncthreads();

  for (int head = warp_index(); head < args.heads + args.key_heads; head += kStoreThreads / kWarp) {
    transform.apply(args, head >= args.heads, heads + head * args.head_dim);
  }
  __syncthreads();

  for (int i = threadIdx.x * kPack; i < args.qkv_width(); i += kStoreThreads * kPack) {
    T* to = qkv + i;
    Pack<T> pack = load_pack(heads + i);
    if (const int head = i / args.head_dim - args.heads; head >= 0) {
      // A later position has weight 0, but 0 times infinity would spoil pages that others share.
      if (head >= args.key_heads) pack = made_finite(pack);
      const bool is_key = head < args.key_heads;
      to = cache.head_at(page, place.position, is_key ? head : head - args.key_heads,
                         is_key ? Half::keys : Half::values) +
           i % args.head_dim;
    }
    store_pack(to, pack);
  }
}

// A tile's queries for one key head, numbered by token and then by head. Heads that share keys
// share a block, which then reads those keys once.
struct Queries {
  PrefillTile tile;
  int group;
  int key_head;

  __device__ int count() const { return tile.length * group; }
  __device__ int position(int query) const { return tile.position + query / group; }

  __device__ int64_t offset(int query, int pitch, int head_dim) const {
    return int64_t{tile.token + query / group} * pitch +
           (key_head * group + query % group) * head_dim;
  }
};

template <typename T, int kDim, typename Block>
__device__ void fetch_queries(const AttentionArgs& args, const Queries& queries, int first, T* to) {
  constexpr int kPacks = kDim / kPack;
  const int column = threadIdx.x % kPacks * kPack;
  for (int row = threadIdx.x / kPacks; row < Block::kQueries; row += Block::kThreads / kPacks) {
    const bool present = first + row < queries.count() && column < args.head_dim;
    const int64_t offset =
        present ? queries.offset(first + row, args.qkv_width(), args.head_dim) + column : 0;
    copy_async(to + row * kHeadPitch<kDim> + column, static_cast<const T*>(args.qkv) + offset,
               present);
  }
}

template <typename T, typename WarpFlash>
__device__ void write_results(const AttentionArgs& args, const Queries& queries, int first,
                              WarpFlash& flash) {
#pragma unroll
  for (int r = 0; r < WarpFlash::kLaneRows; ++r) {
    const float factor = 1 / flash.total(r);
    const int query = first + flash.row_of(r);
    if (query >= queries.count()) continue;
    T* out = static_cast<T*>(args.out) +
             queries.offset(query, args.heads * args.head_dim, args.head_dim);
    flash.each_mixed_pair(r, [&](int column, float x, float y) {
      if (column >= args.head_dim) return;
      *reinterpret_cast<uint32_t*>(out + column) = pair_of<T>(x * factor, y * factor);
    });
  }
}

template <typename T, int kDim, typename Block>
__global__ __launch_bounds__(Block::kThreads) void prefill_kernel(
    const __grid_constant__ AttentionArgs args, State state) {
  constexpr int kPitch = kHeadPitch<kDim>;
  release_next();
  const int key_head = blockIdx.x % args.key_heads;
  const Queries queries{Block::tile(state), args.group(), key_head};
  const int first = blockIdx.x / args.key_heads * Block::kQueries;
  if (first >= queries.count()) return;
  const int seen_by_all = queries.position(first) + 1;
  const int end = queries.position(min(first + Block::kQueries, queries.count()) - 1) + 1;

  T* block_queries = dynamic_shared<T>();
  T* keys = block_queries + Block::kQueries * kPitch;
  T* values = keys + kKeys * kPitch;
  const int own_query = warp_index() * 16 * Block::kRowTiles;
  const int own_key = warp_index() * Block::kWarpKeys;
  const PagedCache<T> cache(args, state.rows, queries.tile.row);
  int pages[Block::kWarpKeys / kKeyTile];
  const auto look_up = [&](int key) {
#pragma unroll
    for (int i = 0; i < Block::kWarpKeys / kKeyTile; ++i)
      pages[i] = cache.look_up(key + own_key + i * kKeyTile, end);
  };
  const auto fetch = [&](int key, Half half, T* to) {
#pragma unroll
    for (int i = 0; i < Block::kWarpKeys / kKeyTile; ++i) {
      const int row = own_key + i * kKeyTile;
      cache.template fetch<kDim>(pages[i], key + row, key_head, half, to + row * kPitch);
    }
    commit_copies();
  };
  look_up(0);

  await_previous();
  fetch_queries<T, kDim, Block>(args, queries, first, block_queries);
  fetch(0, Half::keys, keys);

  // Values arrive while keys are scored, and the next keys while values are mixed.
  Flash<T, kDim, Block::kRowTiles, kKeys> flash(args.scale);
  for (int key = 0; key < end; key += kKeys) {
    await_copies();
    __syncthreads();
    fetch(key, Half::values, values);
    look_up(key + kKeys);
    flash.score(block_queries + own_query * kPitch, keys);

    await_copies();
    __syncthreads();
    if (key + kKeys < end) fetch(key + kKeys, Half::keys, keys);
    if (key + kKeys > seen_by_all) {
      flash.mask(
          [&](int r) { return queries.position(first + own_query + flash.row_of(r)) - key; });
    }
    flash.mix(values);
  }
  write_results<T>(args, queries, first + own_query, flash);
}

template <bool kDecodes>
void attend(const Queue& queue, const AttentionArgs& args, const State& state, int tiles,
            int tile_tokens) {
  with_head(queue, args.head_dim, [&]<typename T, int kDim>() {
    using Block = Team<kDim, kDecodes>;
    const dim3 blocks(args.key_heads * ceil_div(args.group() * tile_tokens, Block::kQueries),
                      tiles);
    const size_t bytes = (Block::kQueries + 2 * kKeys) * kHeadPitch<kDim> * sizeof(T);
    launch<prefill_kernel<T, kDim, Block>>(queue, {blocks, Block::kThreads, bytes}, args, state);
  });
}

size_t store_bytes(const AttentionArgs& args) { return args.qkv_width() * sizeof(uint16_t); }

}  // namespace

bool heads_fit(const Gpu& gpu, const AttentionArgs& args) {
  return store_bytes(args) + sizeof(HeadTransform<__half, kMaxHeadDim>) <= gpu.shared_bytes;
}

void store_heads(const Queue& queue, const AttentionArgs& args, const State& state, int tokens,
                 bool all) {
  with_type(queue, [&]<typename T>() {
    launch<store_kernel<T>>(queue, {dim3(tokens), kStoreThreads, store_bytes(args)}, args, state,
                            all);
  });
}

void prefill_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                       int tiles) {
  attend<false>(queue, args, state, tiles, kPrefillTileTokens);
}

void invariant_decode_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                                int parts) {
  attend<true>(queue, args, state, parts, 1);
}

}  // namespace quire::cuda
