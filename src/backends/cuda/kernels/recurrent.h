#pragma once

// The ops that keep a state for each sequence.

#include "backends/cuda/kernels/state.h"

namespace quire::cuda {

// Where one op's state lies: in a row's banks, from float `first` on. The floats for one element of
// a Scan's value, or for two channels of a Convolve, lie in one unit.
struct StateMemory {
  float* cache;  // [unit of a page][page][float]
  int pages;
  int unit_floats;
  int units;
  int first_table;
  int first;
};

// Spans are cut into chunks of this many tokens. A step has no more chunks than this gives.
inline constexpr int kScanTokens = 16;
constexpr int most_chunks(int tokens, int spans) { return tokens / kScanTokens + spans; }

struct ConvolveArgs {
  const void* in;
  int in_width;
  int channels;  // An even number.
  int taps;
  const float* weights;
  const float* bias;  // May be null.
  void* out;
  StateMemory memory;  // [input, the oldest first][channel]
};

void convolve(const Queue& queue, const ConvolveArgs& args, const State& state, int tokens,
              int spans, bool only_decodes);

inline constexpr int kMaxScanKeys = 128;

// As in op::Scan. The sizes of keys and values are multiples of kPack.
struct ScanArgs {
  bool delta;
  const void* qkv;
  const void* gates;
  int gates_width;
  int heads;
  int key_heads;
  int key_dim;
  int value_dim;
  const float* log_rate;
  const float* step_bias;
  const float* skip;  // May be null.
  float least_step;
  float most_step;
  void* out;
  StateMemory memory;  // [head][element of a value][element of a key]

  constexpr int qkv_width() const { return 2 * key_heads * key_dim + heads * value_dim; }
};

// Token by token, for the spans that are not in chunks.
void scan_tokens(const Queue& queue, const ScanArgs& args, const State& state, int spans);

// Chunk by chunk on the tensor cores, for the rest. `scratch` has this many
// bytes for each chunk and head.
inline constexpr size_t kChunkBytes = 1168;
void scan_chunks(const Queue& queue, const ScanArgs& args, const State& state, int tokens,
                 int spans, void* scratch);

}  // namespace quire::cuda
