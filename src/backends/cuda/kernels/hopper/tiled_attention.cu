// Attention for tiles of queries whose keys are all in the cache, after FlashAttention-3 (Shah and
// others, 2024). A task is one tile for one key head. One warpgroup keeps the rings of keys and
// values full. Two warpgroups have half of the queries each, and take turns at the tensor cores, so
// that one multiplies while the other does its softmax.

#include <algorithm>

#include "backends/cuda/kernels/hopper/attention.h"
#include "backends/cuda/kernels/hopper/key_tile.cuh"
#include "backends/cuda/kernels/hopper/warpgroup.cuh"
#include "backends/cuda/kernels/softmax.cuh"

namespace quire::cuda {
namespace {

constexpr int kGroups = 2;
constexpr int kGroupQueries = kTileQueries / kGroups;
constexpr int kLoaders = kWarpgroup / kWarp;
constexpr int kThreads = (kGroups + 1) * kWarpgroup;

struct Job {
  CUtensorMap queries;  // By token and head.
  MappedCache cache;
  AttentionArgs args;
  State state;
  int query_bytes;  // Of one slab of a tile.
  int tasks;

  // Long tasks come first. Blocks take them forth and back, which evens out their sums.
  template <typename Visit>
  __device__ void each_task(Visit visit) const {
#pragma unroll 1
    for (int round = 0;; ++round) {
      const int task =
          round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
      if (task >= tasks) return;
      const Queries own{state.tiles[task / args.key_heads], args.group(), task % args.key_heads};
      if (own.tile.row == kNoRow) return;  // Filler comes last.
      visit(own, own.first_key(args, 0),
            max(own.tile.position + own.tile.length, own.common_end(args)));
    }
  }
};

// Each side counts its turns at the ring, from 0.
template <typename Tile, int kStages>
struct Ring {
  Tile tiles[kStages];

  struct Barriers {
    uint64_t words[3][kStages];

    __device__ void init() const {
      for (int i = 0; i < kStages; ++i) {
        filled(i).init(kLoaders);
        landed(i).init(kLoaders);
        emptied(i).init(kGroups * kWarpgroup / kWarp);
      }
    }

    __device__ Barrier filled(unsigned turn) const {
      return {shared_address(&words[0][turn % kStages])};
    }
    __device__ Barrier emptied(unsigned turn) const {
      return {shared_address(&words[1][turn % kStages])};
    }
    // A tile in fp8 has landed before it is filled.
    __device__ Barrier landed(unsigned turn) const {
      return {shared_address(&words[2][turn % kStages])};
    }
    __device__ void await_filled(unsigned turn) const { filled(turn).await(turn / kStages % 2); }
    __device__ void await_landed(unsigned turn) const { landed(turn).await(turn / kStages % 2); }

    // By each warp that read it.
    __device__ void release(unsigned turn) const {
      if (lane_index() == 0) emptied(turn).arrive();
    }

    // By each loader. On the first lap, this does not wait.
    __device__ Barrier claim(unsigned turn, int bytes, bool is_narrow = false) const {
      emptied(turn).await(turn / kStages % 2 ^ 1);
      const Barrier barrier = is_narrow ? landed(turn) : filled(turn);
      barrier.arrive_expecting(bytes);
      return barrier;
    }
  };

  __device__ Tile& operator[](unsigned turn) { return tiles[turn % kStages]; }
};

template <typename T, int kDim>
struct Shared {
  static constexpr int kKeys = kDim <= 128 ? 128 : 64;  // At a time. It sets the order of the sums.

  using KeyTile = SwizzledHeads<T, kKeys, kDim>;
  using QueryRing = Ring<SwizzledHeads<T, kTileQueries, kDim>, kDim <= 64 ? 2 : 1>;
  using KeyRing = Ring<KeyTile, kDim <= 128 ? 3 : 2>;

  QueryRing queries;
  KeyRing keys;
  KeyRing values;
  typename QueryRing::Barriers query_barriers;
  typename KeyRing::Barriers key_barriers;
  typename KeyRing::Barriers value_barriers;
};

// By one thread of each of kLoaders warps, since a single warp cannot issue boxes this small fast
// enough. For a cache in fp8 it is the whole warp, which widens its rows a turn after they were
// asked for.
template <typename T, int kDim, typename Element>
class Loader {
 public:
  static constexpr bool kNarrow = sizeof(Element) == 1;

  __device__ Loader(const Job& job, Shared<T, kDim>& shared, int index)
      : job_(job), shared_(shared), index_(index) {}

  __device__ void run() {
    job_.each_task([&](const Queries& queries, int begin, int end) {
      const int start = begin / kKeys * kKeys;
      const PagedCache<T> cache(job_.args, job_.state.rows, queries.tile.row);
      Pages pages = look_up(cache, start, begin, end);
      await_previous();
#pragma unroll 1
      for (int key = start; key < end; key += kKeys, ++turn_) {
        const Pages next = look_up(cache, key + kKeys, 0, end);
        load(queries, pages, key, Half::keys, shared_.keys[turn_], shared_.key_barriers);
        if constexpr (kNarrow) widen_previous();
        // Their place is free later than that of the keys.
        if (key == start) load_queries(queries);
        load(queries, pages, key, Half::values, shared_.values[turn_], shared_.value_barriers);
        pages = next;
        positions_ = end - key;
      }
    });
    if constexpr (kNarrow) widen_previous();
  }

 private:
  using Tile = typename Shared<T, kDim>::KeyTile;
  using KeyRing = typename Shared<T, kDim>::KeyRing;
  static constexpr int kSlabs = kCachedSlabs<kDim, Element>;
  static constexpr int kKeys = Shared<T, kDim>::kKeys;
  static constexpr int kRuns = kKeys / kKeyTile / kLoaders;  // Of kKeyTile positions, for each.

  struct Pages {
    int at[kRuns];
  };

  __device__ int row_of(int run) const { return (index_ * kRuns + run) * kKeyTile; }

  __device__ Pages look_up(const PagedCache<T>& cache, int key, int begin, int end) const {
    Pages pages;
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int position = key + row_of(run);
      pages.at[run] = position + kKeyTile > begin && position < end ? cache.page_at(position)
                                                                    : MappedCache::kNoPage;
    }
    return pages;
  }

  __device__ static bool issues() { return !kNarrow || is_elected(); }

  __device__ void load(const Queries& queries, const Pages& pages, int key, Half half,
                       const Tile& tile, const typename KeyRing::Barriers& barriers) const {
    if (!issues()) return;
    const uint64_t policy = cache_policy(queries.tile.length == 1);
    const Barrier filled =
        barriers.claim(turn_, kSlabs * sizeof(tile.slabs[0]) / kLoaders, kNarrow);
#pragma unroll
    for (int i = 0; i < kRuns * kSlabs; ++i) {
      const int run = i / kSlabs;
      const int slab = i % kSlabs;
      job_.cache.box(pages.at[run], key + row_of(run), queries.key_head, half, slab)
          .copy(tile.address(slab, row_of(run)), filled, policy);
    }
  }

  __device__ void widen_previous() const {
    if (turn_ == 0) return;
#pragma unroll 1
    for (int half = 0; half < 2; ++half) {
      const auto& barriers = half == 0 ? shared_.key_barriers : shared_.value_barriers;
      Tile& tile = (half == 0 ? shared_.keys : shared_.values)[turn_ - 1];
      barriers.await_landed(turn_ - 1);
      __syncwarp();
      tile.template widen<kKeys / kLoaders>(row_of(0), job_.args.narrow.type);
      if (half == 1 && positions_ / (kKeys / kLoaders) == index_) {
        __syncwarp();
        tile.template clear_tail<kWarp>(positions_);
      }
      publish_stores();
      __syncwarp();
      if (lane_index() == 0) barriers.filled(turn_ - 1).arrive();
    }
  }

  // A slab for each loader.
  __device__ void load_queries(const Queries& queries) {
    const unsigned task = task_++;
    if (!issues()) return;
    const bool has_slab = index_ < Tile::kSlabs;
    const Barrier filled = shared_.query_barriers.claim(task, has_slab ? job_.query_bytes : 0);
    if (has_slab) {
      Box{&job_.queries, index_ * kSlabColumns, queries.key_head * queries.group,
          queries.tile.token}
          .copy(shared_.queries[task].address(index_), filled);
    }
  }

  const Job& job_;
  Shared<T, kDim>& shared_;
  int index_;
  unsigned task_ = 0;
  unsigned turn_ = 0;
  int positions_ = 0;  // From the start of the last tile to the end of its task.
};

template <typename T, int kDim, bool kNarrow>
class Attender {
 public:
  __device__ Attender(const Job& job, Shared<T, kDim>& shared, int group)
      : job_(job), shared_(shared), group_(group), first_query_(16 * warp_index()) {}

  __device__ void run() {
    if (group_ == 1) pass_tensor_cores();
    await_previous();
    job_.each_task([&](const Queries& queries, int begin, int end) {
      attend(queries, begin / kKeys * kKeys, end);
    });
  }

 private:
  static constexpr int kKeys = Shared<T, kDim>::kKeys;

  __device__ void attend(const Queries& queries, int start, int end) {
    const AttentionArgs& args = job_.args;
    const int positions[2] = {queries.position(first_query_ + lane_index() / 4),
                              queries.position(first_query_ + lane_index() / 4 + 8)};
    // Every query sees these.
    const int common_first = max(queries.tile.sees_from, first_visible(end - 1, args.window));
    const int common_last = queries.last_key(args, 0);
    RunningSoftmax softmax;
    const auto soften = [&](int key) {
      pin(scores_);
      shared_.key_barriers.release(turn_);
      if (key + kKeys >= end) shared_.query_barriers.release(task_++);
      softmax.cap(scores_, args);
      if (key + kKeys - 1 > common_last || key < common_first) {
        softmax.mask(scores_, [&](int half, int column) {
          return queries.hides(args, positions[half], key + column);
        });
      }
      softmax.soften(scores_, softmax.scale_of(args));
      // This loop also keeps ptxas from waiting for the last mix before the softmax.
      pin(scores_);
      shared_.value_barriers.await_filled(turn_);
    };
#pragma unroll
    for (float& sum : mixed_) sum = 0;

    shared_.query_barriers.await_filled(task_);
    shared_.key_barriers.await_filled(turn_);
    start_scoring();
    await_products<0>();
    soften(start);
    keep_weights();

    // The values of one tile are mixed during the softmax of the next.
    int key = start + kKeys;
#pragma unroll 1
    for (; key < end; key += kKeys) {
      shared_.key_barriers.await_filled(++turn_);
      take_tensor_cores();
      start_scoring();
      start_mixing(turn_ - 1);
      pass_tensor_cores();
      await_products<1>();
      soften(key);
      finish_mixing(turn_ - 1);
      softmax.rescale(mixed_);
      keep_weights();
    }

    if (!kNarrow && end % kKeyTile != 0) clear_values(end - (key - kKeys));
    start_mixing(turn_);
    finish_mixing(turn_++);
    softmax.add_sinks(args, [&](int row) { return queries.head(first_query_ + row); });
    softmax.write<T>(args, mixed_, args.head_dim,
                     [&](int row) { return queries.result(args, first_query_ + row); });
  }

  __device__ void start_scoring() {
    const Operand queries(shared_.queries[task_].address(0, group_ * kGroupQueries));
    const Operand keys(shared_.keys[turn_].address(0));
    const auto offset = [](int column, int rows) {
      return column / kSlabColumns * rows * kSlabColumns + column % kSlabColumns;
    };
    begin_products();
    start_product<T, false>(scores_, queries.at(0), keys.at(0));
#pragma unroll
    for (int column = 16; column < kDim; column += 16) {
      start_product<T>(scores_, queries.at(offset(column, kTileQueries)),
                       keys.at(offset(column, kKeys)));
    }
    commit_products();
  }

  __device__ void keep_weights() {
#pragma unroll
    for (int i = 0; i < kKeys / 16; ++i) weights_[i] = as_fragments<T>(scores_ + 8 * i);
    pin(weights_);
    pin(mixed_);
  }

  __device__ void start_mixing(unsigned turn) {
    const Operand values(shared_.values[turn].address(0), kKeys * kSlabColumns * sizeof(T));
    begin_products();
#pragma unroll
    for (int i = 0; i < kKeys / 16; ++i)
      start_mix<T>(mixed_, weights_[i], values.at(16 * i * kSlabColumns));
    commit_products();
  }

  __device__ void finish_mixing(unsigned turn) {
    await_products<0>();
    pin(mixed_);
    shared_.value_barriers.release(turn);
  }

  // Both groups do it, so that neither waits for the other. In fp8 a loader has done it.
  __device__ void clear_values(int first) {
    shared_.values[turn_].template clear_tail<kWarpgroup>(first);
    publish_stores();
    sync_warpgroup();
  }

  // Barriers 1 and 2 are those of `sync_warpgroup`. No other kernel has room beside this one.
  __device__ void take_tensor_cores() const {
    asm volatile("bar.sync %0, %1;" ::"r"(3 + group_), "n"(kGroups * kWarpgroup) : "memory");
  }
  __device__ void pass_tensor_cores() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(4 - group_), "n"(kGroups * kWarpgroup) : "memory");
  }

  const Job& job_;
  Shared<T, kDim>& shared_;
  int group_;
  int first_query_;  // Of this warp.
  unsigned task_ = 0;
  unsigned turn_ = 0;
  float scores_[kKeys / 2] = {};
  Fragments weights_[kKeys / 16];
  float mixed_[kDim / 2];
};

template <typename T, int kDim, typename Element>
__global__ __launch_bounds__(kThreads, 1) void tiled_kernel(const __grid_constant__ Job job) {
  auto& shared = aligned_shared<Shared<T, kDim>>();
  release_next();
  if (threadIdx.x == 0) {
    warm(job.queries);
    warm(job.cache.map());
    shared.query_barriers.init();
    shared.key_barriers.init();
    shared.value_barriers.init();
    publish_barriers();
  }
  __syncthreads();

  // The loaders hand their registers to the others.
  using Own = Loader<T, kDim, Element>;
  constexpr int kMore = Own::kNarrow && kDim <= 128 ? 8 : 0;
  if (const int group = warpgroup_index(); group == kGroups) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(40 + 2 * kMore));
    const int index = __shfl_sync(kAllLanes, warp_index() % kLoaders, 0);
    if (Own::kNarrow || is_elected()) Own(job, shared, index).run();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(232 - kMore));
    Attender<T, kDim, Own::kNarrow>(job, shared, group).run();
  }
}

}  // namespace

void tiled_attention(const Queue& queue, const AttentionArgs& args, const State& state, int tokens,
                     int tiles) {
  const Axes box{kSlabColumns, args.group(), kTileQueries / args.group()};
  const Job job{.queries = map_tensor(args.qkv, {args.head_dim, args.qkv_heads(), tokens}, box),
                .cache = MappedCache(args, state.rows),
                .args = args,
                .state = state,
                .query_bytes = box.columns * box.rows * box.layers * int{sizeof(uint16_t)},
                .tasks = tiles * args.key_heads};
  const dim3 blocks(std::min(job.tasks, queue.gpu.multiprocessors));
  with_cache(queue, args, [&]<typename T, int kDim, typename Element>() {
    launch<tiled_kernel<T, kDim, Element>>(queue, {blocks, kThreads, sizeof(Shared<T, kDim>)}, job);
  });
}

}  // namespace quire::cuda
