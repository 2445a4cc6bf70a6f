#pragma once

#include "backends/cuda/kernels/rowwise.h"

namespace quire::cuda {

// Any multiple of kPack up to this runs, padded to the next of 64, 128 and 256.
inline constexpr int kMaxHeadDim = 256;

// The most floats that one split of a context leaves for one head.
inline constexpr int kPartialSize = kMaxHeadDim + 4;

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
  void* out;

  constexpr int group() const { return heads / key_heads; }
  constexpr int qkv_width() const { return (heads + 2 * key_heads) * head_dim; }
};

// Where the splits of a context meet. Both are by split and head.
struct SplitScratch {
  float* partials;
  int* arrivals;  // Zero between kernels.
};

// Whether the kernels have the shared memory for a token's heads.
bool heads_fit(const Gpu& gpu, const AttentionArgs& args);

// Normalizes and rotates the heads of the spans longer than one token, or of all, and fills the
// cache.
void store_heads(const Queue& queue, const AttentionArgs& args, const State& state, int tokens,
                 bool all);

// The rest of the op for the spans longer than one token.
void prefill_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                       int tiles);

// The rest of the op for the spans of one token, with the very sums of `prefill_attention`. No
// context is split.
void invariant_decode_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                                int parts);

// The whole op for the spans of one token. It reads the cache before the previous kernel has ended,
// so it needs a serial queue if the step has longer spans too. Unless `crowded`, two blocks on each
// multiprocessor hold all the parts.
void decode_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                      SplitScratch scratch, int parts, bool crowded);

}  // namespace quire::cuda
