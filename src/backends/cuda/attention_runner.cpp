#include "backends/cuda/attention_runner.h"

#include <algorithm>

#include "backends/cuda/kernels/hopper/attention.h"
#include "base/error.h"

namespace quire::cuda {

AttentionRunner::AttentionRunner(const Queue& queue, const Program& program,
                                 const CompileOptions& options)
    : queue_(queue),
      uses_hopper_(queue.gpu.hopper && options.limits.page_size >= kKeyTile),
      division_{.tile_tokens = kPrefillTileTokens,
                .only_tiles = options.batch_invariant,
                .splits = kMaxSplits} {
  if (options.batch_invariant && !uses_hopper_) {
    throw Error("--batch-invariant needs a page size (--block-size) of {} or more, not {}",
                kKeyTile, options.limits.page_size);
  }
  int heads = 0;
  for (const Op& op : program.ops) {
    if (const auto* attention = std::get_if<op::Attention>(&op)) {
      const CacheSpec& cache = program[attention->cache];
      admit({.heads = attention->heads, .key_heads = cache.heads, .head_dim = cache.head_dim});
      heads = std::max(heads, attention->heads);
    }
  }
  if (division_.only_tiles) return;
  const size_t partials = static_cast<size_t>(division_.splits) * heads;
  scratch_ = {arena_.allocate<float>(partials * kPartialSize, kActivations),
              arena_.allocate<int>(partials, kActivations)};
}

// One division serves all layers, so it follows the one that needs the most blocks.
void AttentionRunner::admit(const AttentionArgs& args) {
  if (args.head_dim % kPack != 0 || args.head_dim > kMaxHeadDim) {
    throw Error("the CUDA back end needs a head size that is a multiple of {} up to {}, not {}",
                kPack, kMaxHeadDim, args.head_dim);
  }
  if (uses_hopper_ && args.group() > kTileQueries) {
    throw Error(
        "on this GPU the CUDA back end takes at most {} query heads for each key head, not {}",
        kTileQueries, args.group());
  }
  division_.splits =
      std::clamp(2 * queue_.gpu.multiprocessors / args.key_heads, 1, division_.splits);
  if (uses_hopper_)
    division_.tile_tokens = std::min(division_.tile_tokens, kTileQueries / args.group());
}

void AttentionRunner::run(const AttentionArgs& args, const State& state, const Shape& shape) const {
  if (shape.tiles > 0) {
    store_heads(queue_, args, state, shape.tokens);
    if (uses_hopper_) {
      tiled_attention(queue_, args, state, shape.tokens, shape.tiles);
    } else {
      prefill_attention(queue_, args, state, shape.tiles);
    }
  }
  if (shape.parts == 0) return;
  const auto decode = uses_hopper_ ? mapped_decode_attention : decode_attention;
  decode(shape.tiles > 0 ? queue_.serial() : queue_, args, state, scratch_, shape.parts,
         shape.contexts > division_.splits);
}

}  // namespace quire::cuda
