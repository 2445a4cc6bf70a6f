// Decoding attention on any GPU and any page size: threads copy the keys and values.

#include "backends/cuda/kernels/decode_block.cuh"

namespace quire::cuda {
namespace {

template <typename T, int kDim, typename Element>
class Feed {
 public:
  static constexpr bool kNarrow = sizeof(Element) == 1;
  static constexpr int kStages = 2;

  struct Source {};
  struct Signals {};

  struct Stage {
    PaddedHeads<T, kKeyTile, kDim> keys;
    PaddedHeads<T, kKeyTile, kDim> values;
  };

  __device__ Feed(Source, const PagedCache<T>& cache, const DecodePart& part, int key_head,
                  Signals&)
      : cache_(cache), part_(part), key_head_(key_head) {}

  __device__ int look_up(int key) const {
    const AttentionArgs& args = cache_.args();
    return cache_.look_up(
        key - setback(part_, key), max(key, first_visible(part_.first_position(), args.window)),
        min(part_.end_key, part_.position + (stores_own_heads(args, part_) ? 0 : 1)));
  }

  __device__ void fetch(int pages, int key, Stage& stage, int /*turn*/) const {
    if (key < part_.end_key) {
      const int first = key - setback(part_, key);
      cache_.template fetch<kDim, Element, Fetch::ahead>(pages, first, key_head_, Half::keys,
                                                         stage.keys.at(0, 0));
      cache_.template fetch<kDim, Element, Fetch::ahead>(pages, first, key_head_, Half::values,
                                                         stage.values.at(0, 0));
    }
    commit_copies();
  }

  __device__ void await(int /*turn*/) const {
    await_copies<kStages - 1>();
    __syncwarp();
  }

 private:
  PagedCache<T> cache_;
  DecodePart part_;
  int key_head_;
};

}  // namespace

void decode_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                      SplitScratch scratch, DecodeGrid grid) {
  with_cache(queue, args, [&]<typename T, int kDim, typename Element>() {
    launch_decode<DecodeBlock<T, kDim, Feed<T, kDim, Element>>>(queue, {}, args, state, scratch,
                                                                grid);
  });
}

}  // namespace quire::cuda
