#pragma once

#include "backends/cuda/kernels/rowwise.h"

namespace quire::cuda {

// Any multiple of kPack up to this runs, padded to the next of 64, 128 and 256.
inline constexpr int kMaxHeadDim = 256;

// The most floats that one split of a context leaves for one head.
inline constexpr int kPartialSize = kMaxHeadDim + 4;

inline constexpr int kPrefillTileTokens = 128;

struct RopeArgs {
  const float* frequencies = nullptr;
  int count = 0;
  float scale = 1;
};

struct AttentionArgs {
  int heads;
  int key_heads;
  int head_dim;
  NormArgs query_norm;
  NormArgs key_norm;
  RopeArgs rope;
  float scale;
  void* qkv;
  void* cache;  // [page][key head][keys, values][position in the page][head_dim]
  int pages;
  void* out;

  constexpr int group() const { return heads / key_heads; }
  constexpr int qkv_width() const { return (heads + 2 * key_heads) * head_dim; }
};

// Where the splits of a context meet. Both are by split and head.
struct SplitScratch {
  float* partials;
  int* arrivals;  // Zero between kernels.
};

// Normalizes and rotates the heads of the tokens in tiles, and fills the cache.
void store_heads(const Queue& queue, const AttentionArgs& args, const State& state, int tokens);

// The rest of the op for tiles of up to kPrefillTileTokens.
void prefill_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                       int tiles);

// The whole op for the tokens that have parts. It reads the cache before the previous kernel has
// ended, so it needs a serial queue if the step has tiles too. Unless `crowded`, a multiprocessor
// runs two blocks at most.
void decode_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                      SplitScratch scratch, int parts, bool crowded);

}  // namespace quire::cuda
