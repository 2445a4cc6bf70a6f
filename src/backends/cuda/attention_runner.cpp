#include "backends/cuda/attention_runner.h"

#include <algorithm>

#include "backends/cuda/kernels/hopper/attention.h"

namespace quire::cuda {
namespace {

// A later stage of a pipeline has no encoder, and may still need them.
bool reads_marks(const Program& program) {
  const auto has_axes = [](const RopeSpec& rope) { return !rope.axes.empty(); };
  return program.encoder || std::ranges::any_of(program.ropes, has_axes) ||
         !program.all<op::Input>().empty();
}

}  // namespace

AttentionRunner::AttentionRunner(const Queue& queue, const Program& program,
                                 const CompileOptions& options)
    : queue_(queue),
      uses_hopper_(can_map_cache(queue.gpu, options.limits.page_size)),
      division_{.tile_tokens = kPrefillTileTokens,
                .only_tiles = options.batch_invariant,
                .splits = 2 * queue.gpu.multiprocessors,
                .lists_spans = program.is_recurrent(),
                .adapter_slots = options.adapters.slots,
                .few_part_tokens = options.speculation.drafts + 1,
                .many_part_tokens = options.speculation.drafts + 1,
                .lists_marks = reads_marks(program),
                .has_short_tiles = reads_marks(program) || options.media.pages > 0} {
  for (const op::CrossAttention* op : program.all<op::CrossAttention>())
    division_.source_features = op->features;
  // One division serves all layers, so it follows the one that needs the most blocks.
  int heads = 0;
  for (const op::Attention* op : program.all<op::Attention>()) {
    const CacheSpec& cache = program[op->cache];
    heads = std::max(heads, op->heads);
    division_.has_windows = division_.has_windows || op->in_windows;
    division_.splits = std::clamp(2 * queue.gpu.multiprocessors / cache.heads, 1, division_.splits);
    // The wide kernels have one of their own to merge the parts.
    if (is_wide(cache.head_dim, cache.latent)) {
      division_.few_part_tokens = division_.many_part_tokens = 1;
      continue;
    }
    const int group = op->heads / cache.heads;
    const int doubling = uses_hopper_ && cache.head_dim <= kMaxDoubledHeadDim ? 2 : 1;
    division_.few_part_tokens = std::clamp(kDecodeQueries / group, 1, division_.few_part_tokens);
    division_.many_part_tokens =
        std::clamp(doubling * kDecodeQueries / group, 1, division_.many_part_tokens);
    division_.splits = std::min(division_.splits, kMaxSplits);
    if (uses_hopper_) {
      division_.tile_tokens =
          std::min(division_.tile_tokens, kTileQueries * cache.heads / op->heads);
    }
  }
  if (heads == 0) division_.splits = 1;
  if (division_.only_tiles) return;
  const size_t partials =
      static_cast<size_t>(division_.splits) * heads * division_.many_part_tokens;
  scratch_ = {arena_.allocate<float>(partials * kPartialSize, kActivations),
              arena_.allocate<int>(partials, kActivations)};
}

void AttentionRunner::run_wide(const AttentionArgs& args, const State& state,
                               const Shape& shape) const {
  store_wide_heads(queue_, args, state, shape.tokens);
  if (shape.tiles > 0)
    wide_tile_attention(queue_, args, state, shape.tiles,
                        std::min(division_.tile_tokens, shape.tokens));
  if (shape.parts > 0) wide_part_attention(queue_, args, state, scratch_, shape.parts);
}

void AttentionRunner::run(const AttentionArgs& args, const State& state, const Shape& shape) const {
  if (is_wide(args.head_dim, args.latent_dim)) return run_wide(args, state, shape);
  if (shape.tiles > 0 || shape.has_drafts) store_heads(queue_, args, state, shape.tokens);
  attend(args, state, shape);
}

void AttentionRunner::attend(const AttentionArgs& args, const State& state,
                             const Shape& shape) const {
  if (shape.tiles > 0) {
    if (uses_hopper_) {
      tiled_attention(queue_, args, state, shape.tokens, shape.tiles);
    } else {
      prefill_attention(queue_, args, state, shape.tiles);
    }
  }
  if (shape.parts == 0) return;
  const int part_tokens = shape.has_drafts ? division_.part_tokens(shape.tokens) : 1;
  const bool doubled = part_tokens > std::max(kDecodeQueries / args.group(), 1);
  // With drafts, a block has too many queries to merge quickly. Many contexts are seldom split.
  const bool merges_apart = shape.has_drafts && Division::is_small(shape.tokens);
  const auto decode = uses_hopper_ ? mapped_decode_attention : decode_attention;
  decode(shape.tiles > 0 || !args.stores ? queue_.serial() : queue_, args, state,
         {scratch_.partials, merges_apart ? nullptr : scratch_.arrivals},
         {shape.parts, !doubled && shape.contexts > division_.splits, doubled});
  if (merges_apart) merge_splits(queue_, args, state, scratch_, shape.contexts, part_tokens);
}

}  // namespace quire::cuda
