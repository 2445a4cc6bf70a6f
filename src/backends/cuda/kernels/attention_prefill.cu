// Attention for tiles of queries whose keys are all in the cache, on any GPU and any page size.

#include "backends/cuda/kernels/flash.cuh"

namespace quire::cuda {
namespace {

constexpr int kKeys = 64;  // At a time.

template <int kDim>
struct Team {
  static constexpr int kWarps = kKeys / kKeyTile;  // Each fetches one tile of the keys.
  static constexpr int kThreads = kWarps * kWarp;
  // As many queries as a warp has the registers for.
  static constexpr int kRowTiles = kDim <= 128 ? 2 : 1;
  static constexpr int kQueries = kWarps * 16 * kRowTiles;
};

template <typename T, int kDim>
struct Shared {
  PaddedHeads<T, Team<kDim>::kQueries, kDim> queries;
  PaddedHeads<T, kKeys, kDim> keys;
  PaddedHeads<T, kKeys, kDim> values;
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

template <typename T, int kDim, typename Element, typename Block>
__global__ __launch_bounds__(Block::kThreads) void prefill_kernel(
    const __grid_constant__ AttentionArgs args, State state) {
  release_next();
  const int key_head = blockIdx.x % args.key_heads;
  const Queries queries{state.tiles[blockIdx.y], args.group(), key_head};
  const int first = blockIdx.x / args.key_heads * Block::kQueries;
  if (first >= queries.count()) return;
  const int last = min(first + Block::kQueries, queries.count()) - 1;
  const int begin = queries.first_key(args, first);
  const int end = queries.last_key(args, last) + 1;
  const int start = begin / kKeys * kKeys;

  auto& [block_queries, keys, values] = *dynamic_shared<Shared<T, kDim>>();
  const int own_query = warp_index() * 16 * Block::kRowTiles;
  const int own_key = warp_index() * kKeyTile;
  const PagedCache<T> cache(args, state.rows, queries.tile.row);
  int pages = 0;
  const auto look_up = [&](int key) { pages = cache.look_up(key + own_key, begin, end); };
  const auto fetch = [&](int key, Half half, auto& to) {
    cache.template fetch<kDim, Element>(pages, key + own_key, key_head, half, to.at(own_key, 0));
    commit_copies();
  };
  const auto await = [&](auto& heads) {
    await_copies();
    cache.template widen<kDim, Element>(heads.at(own_key, 0));
    __syncthreads();
  };
  look_up(start);

  await_previous();
  fetch_queries<T, kDim, Block>(args, queries, first, block_queries.at(0, 0));
  fetch(start, Half::keys, keys);

  // Values arrive while keys are scored, and the next keys while values are mixed.
  Flash<T, kDim, Block::kRowTiles, kKeys> flash(args);
  for (int key = start; key < end; key += kKeys) {
    await(keys);
    fetch(key, Half::values, values);
    look_up(key + kKeys);
    flash.score(block_queries.at(own_query, 0), keys);

    await(values);
    if (key + kKeys < end) fetch(key + kKeys, Half::keys, keys);
    if (key + kKeys - 1 > queries.last_key(args, first) || key < queries.first_key(args, last)) {
      flash.mask([&](int r, int column) {
        return queries.hides(args, queries.position(first + own_query + flash.row_of(r)),
                             key + column);
      });
    }
    flash.mix(values);
  }
  flash.write(queries, first + own_query);
}

}  // namespace

void prefill_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                       int tiles) {
  with_cache(queue, args, [&]<typename T, int kDim, typename Element>() {
    using Block = Team<kDim>;
    const dim3 blocks(args.key_heads * ceil_div(args.group() * kPrefillTileTokens, Block::kQueries),
                      tiles);
    launch<prefill_kernel<T, kDim, Element, Block>>(
        queue, {blocks, Block::kThreads, sizeof(Shared<T, kDim>)}, args, state);
  });
}

}  // namespace quire::cuda
