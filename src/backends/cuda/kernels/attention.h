#pragma once

#include "backends/cuda/kernels/rowwise.h"
#include "program/quantization.h"

namespace quire::cuda {

// Any multiple of kPack up to this runs, padded to the next of 64, 128 and 256.
inline constexpr int kMaxHeadDim = 256;

// Larger heads, and latent caches, take the wide kernels.
inline constexpr int kMaxWideKeys = 576;
inline constexpr int kMaxWideValues = 512;

constexpr bool is_wide(int head_dim, int latent_dim) {
  return latent_dim > 0 || head_dim > kMaxHeadDim;
}

// The most floats that one split of a context leaves for one head.
inline constexpr int kPartialSize = kMaxWideValues + 4;

inline constexpr int kPrefillTileTokens = 128;

// The query heads that a block takes in decoding. A larger group takes several blocks, and a
// smaller one leaves room for the heads of drafts. For those, a block has the registers for twice
// as many, with heads up to this size.
inline constexpr int kDecodeQueries = 16;
inline constexpr int kMaxDoubledHeadDim = 128;

struct DecodeGrid {
  int parts;
  bool crowded;  // If not, a multiprocessor runs two blocks at most.
  bool doubled;  // Only Hopper's kernel can be.
};

struct RopeArgs {
  const float* frequencies = nullptr;
  int count = 0;
  float scale = 1;
  const uint8_t* axes = nullptr;  // If set, so is `marks`.
  const TokenMark* marks = nullptr;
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
  void* out;

  // A page is [key head][keys, values][position in the page][head_dim]. A latent has no values.
  void* cache;
  int64_t page_elements;  // From one page to the next. A multiple of a head's keys in a page.
  int pages;
  int table;
  int window;
  int latent_dim;

  // As in op::Attention.
  const void* latent;
  bool stores;
  bool causal;
  float value_epsilon;
  float cap;
  const float* sinks;

  // If set, `scale` includes that of the keys.
  bool is_narrow = false;
  CacheQuantization narrow{};

  // Unless 0, `out` is in fp8 with this fixed scale. A head's result is then a multiple of kFp8Run.
  float out_scale = 0;

  constexpr int group() const { return heads / key_heads; }
  constexpr int qkv_heads() const {
    return heads + (stores && latent_dim == 0 ? 2 * key_heads : 0);
  }
  constexpr int qkv_width() const { return qkv_heads() * head_dim; }
  constexpr int value_dim() const { return latent_dim > 0 ? latent_dim : head_dim; }

  // Whether a token that sees up to position `last` does not see `key`.
  constexpr bool hides(int last, int key) const {
    return static_cast<unsigned>(last - key) >= (window > 0 ? window : 1U << 31);
  }
};

// Where the splits of a context meet. Both are by split and head.
struct SplitScratch {
  float* partials;
  int* arrivals;  // Zero between kernels. If null, the splits are left to merge_splits.
};

// Normalizes and rotates the heads of the tokens that are stored first, and fills the cache.
void store_heads(const Queue& queue, const AttentionArgs& args, const State& state, int tokens);

// The rest of the op for tiles of up to kPrefillTileTokens.
void prefill_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                       int tiles);

// The rest of the op for the tokens that have parts. It reads the cache before the previous kernel
// has ended, so it needs a serial queue if the step has tiles too, or the op does not store.
void decode_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                      SplitScratch scratch, DecodeGrid grid);

// For the splits that a kernel has left, whose leaders are among the first `parts`.
void merge_splits(const Queue& queue, const AttentionArgs& args, const State& state,
                  SplitScratch scratch, int parts, int part_tokens);

// The wide kernels. The first prepares the heads of all tokens, and the others then attend. A
// token's result does not depend on the tile that it is in.
void store_wide_heads(const Queue& queue, const AttentionArgs& args, const State& state,
                      int tokens);
void wide_tile_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                         int tiles, int tile_tokens);
void wide_part_attention(const Queue& queue, const AttentionArgs& args, const State& state,
                         SplitScratch scratch, int parts);

}  // namespace quire::cuda
