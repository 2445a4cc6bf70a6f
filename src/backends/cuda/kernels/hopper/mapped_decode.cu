// Decoding attention for which the copy engine brings the keys and values.

#include "backends/cuda/kernels/decode_block.cuh"
#include "backends/cuda/kernels/hopper/attention.h"
#include "backends/cuda/kernels/hopper/key_tile.cuh"

namespace quire::cuda {
namespace {

template <typename T, int kDim, typename Element>
class Feed {
 public:
  static constexpr bool kNarrow = sizeof(Element) == 1;
  static constexpr int kStages = kNarrow ? 4 : 2;

  using Source = MappedCache;
  using Tile = SwizzledHeads<T, kKeyTile, kCachedSlabs<kDim, Element> * kSlabColumns>;

  struct Signals {
    uint64_t filled[kStages];
  };

  struct Stage {
    Tile keys;
    Tile values;
  };

  __device__ Feed(const MappedCache& source, const PagedCache<T>& cache, const DecodePart& part,
                  int key_head, Signals& signals)
      : source_(source), cache_(cache), part_(part), key_head_(key_head), signals_(signals) {
    if (lane_index() < kStages) {
      warm(source.map());
      filled(lane_index()).init(1);
      publish_barriers();
    }
    __syncwarp();
  }

  __device__ int look_up(int key) const { return key < part_.end_key ? cache_.page_at(key) : 0; }

  __device__ void fetch(int page, int key, Stage& stage, int turn) const {
    if (key >= part_.end_key || !is_elected()) return;
    filled(turn).arrive_expecting(sizeof(Stage));
    const auto copy = [&](Half half, const Tile& tile) {
#pragma unroll
      for (int slab = 0; slab < Tile::kSlabs; ++slab) {
        Box box = source_.box(page, key, key_head_, half, slab);
        box.row -= setback(part_, key);
        box.copy(tile.address(slab), filled(turn), cache_policy(true));
      }
    };
    copy(Half::keys, stage.keys);
    copy(Half::values, stage.values);
  }

  __device__ void await(int turn) const { filled(turn).await(turn / kStages % 2); }

 private:
  __device__ Barrier filled(int turn) const {
    return {shared_address(&signals_.filled[turn % kStages])};
  }

  const MappedCache& source_;
  PagedCache<T> cache_;
  DecodePart part_;
  int key_head_;
  Signals& signals_;
};

}  // namespace

void mapped_decode_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                             SplitScratch scratch, DecodeGrid grid) {
  with_cache(queue, args, [&]<typename T, int kDim, typename Element>() {
    const auto run = [&]<int kRowTiles>() {
      launch_decode<DecodeBlock<T, kDim, Feed<T, kDim, Element>, kRowTiles>>(
          queue, MappedCache(args, state.rows), args, state, scratch, grid);
    };
    if constexpr (kDim <= kMaxDoubledHeadDim) {
      if (grid.doubled) return run.template operator()<2>();
    }
    run.template operator()<1>();
  });
}

}  // namespace quire::cuda
