#pragma once

// Attention on sm_90, where the copy engine reads the cache.

#include "backends/cuda/kernels/attention.h"

namespace quire::cuda {

// The most tokens of a tile, times the query heads that share a key head.
inline constexpr int kTileQueries = 128;

constexpr bool can_map_cache(const Gpu& gpu, int page_size) {
  return gpu.hopper && page_size >= kKeyTile;
}

// What `prefill_attention` does. A token's result does not depend on the tile that it is in.
void tiled_attention(const Queue& queue, const AttentionArgs& args, const State& state, int tokens,
                     int tiles);

// What `decode_attention` does. Unlike it, this leaves the activations in L2.
void mapped_decode_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                             SplitScratch scratch, DecodeGrid grid);

}  // namespace quire::cuda
