#pragma once

// The innermost loops, as one table for each instruction set and type of weights. What divides the
// work among threads and caches is ordinary code, one folder up.
//
// Every product adds its terms in order of depth, into one accumulator for each result. So no
// result depends on the shape of the tile that it was computed in, nor therefore on the batch.

// The kernels' headers include only this one and each other. See target.h.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>

#include "base/dtype.h"
#include "base/rounding.h"
#include "program/activation.h"
#include "program/quantization.h"

namespace quire::cpu {

inline constexpr int kCacheLine = 64;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The left side of a product is a tile of a few rows of operands, laid out [chunk][row][kChunk] and
// padded with zeros. An operand is an activation in the form that the instruction set multiplies.
inline constexpr int kChunk = 32;
inline constexpr int kMaxTileRows = 12;

// The right side is laid out [depth / pack][column][pack]: bf16 comes in pairs along the depth,
// as dot instructions take it.
constexpr int pack_of(DType type) { return type == DType::bf16 ? 2 : 1; }

constexpr size_t packed_index(int depth, int column, int columns, int pack) {
  return (static_cast<size_t>(depth / pack) * columns + column) * pack + depth % pack;
}

// A matrix of weights is cut into panels of this many vectors of columns.
inline constexpr int kPanelVectors = 2;

// A quantized panel has for each slab of the depth its columns' fp16 numbers, [index][column], then
// their bytes likewise, and then its chunks. A chunk is [vector][word][lane], of `squeezed` words.
inline constexpr int kSlabChunks = kSlab / kChunk;

constexpr size_t slab_header_bytes(const Scheme& scheme, int columns) {
  return round_up(size_t{2} * scheme.halves() + scheme.bytes(), 2) * columns;
}

constexpr size_t slab_bytes(const Scheme& scheme, int columns) {
  return slab_header_bytes(scheme, columns) + size_t{kSlab} / 8 * bits_of(scheme.code) * columns;
}

// A chunk of one row's activations, rounded to bytes for integer products.
struct alignas(16) RoundedChunk {
  int8_t codes[kChunk];
  float scale;
  float sum;           // Of the rounded activations.
  float half_sums[2];  // Of the first 16, and of the rest.
};

// So few rows take two panels at once, or each multiplication would wait for the one before it.
inline constexpr int kMaxPairedRows = 2;

// The cache is made of strips: one head's values for this many positions, then its keys. Both are
// right sides. The keys have a column for each position, and the values one for each dimension.
inline constexpr int kStrip = 16;

// Attention takes a softmax over each aligned block of this many positions, and merges the blocks
// in order.
inline constexpr int kBlock = 256;

// No kernel handles more columns at once. Rows of results are padded to a multiple of this, and
// a kernel may read, and then ignore, this many columns past a strip's last value.
inline constexpr int kMaxColumns = 64;

// Asks for the cache line at an address, which need not be valid.
[[gnu::always_inline]] inline void request(const void* address) {
  __builtin_prefetch(address, 0, 2);
}

struct RowNorm {
  const float* scale = nullptr;  // Null leaves the row as it is.
  float epsilon = 0;
  float offset = 0;  // Of the scale.
};

// Rows of floats, `stride` apart.
struct Matrix {
  float* data = nullptr;
  size_t stride = 0;
  int width = 0;

  std::span<float> operator[](size_t row) const { return {data + row * stride, size_t(width)}; }

  // The part from this row and column on.
  Matrix from(size_t row, int column = 0) const {
    return data == nullptr ? Matrix{}
                           : Matrix{data + row * stride + column, stride, width - column};
  }
  Matrix columns(int first, int count) const { return {data + first, stride, count}; }
};

// A tile of operands times a panel of weights, over some or all of the depth.
struct TileProduct {
  const std::byte* operands;
  int rows;
  const std::byte* weights;
  int chunks;
  const Scheme* scheme;  // Of quantized weights, which start at a slab.

  // Memory to request for a later product, evenly over the course of this one.
  const std::byte* upcoming;
  int upcoming_bytes_per_chunk;

  float* partial;  // [row][panel column]: the sums between two stretches of the depth.
  bool resumes;    // Starts from `partial`.
  bool finishes;   // Ends in `out`, and otherwise in `partial`.

  const float* factors;  // Of quantized weights.
  const float* bias;     // May be null.
  Activation activation;
  bool gated;       // The first vector gates the second.
  Matrix residual;  // Its data may be null.
  Matrix out;
};

// What is done to a query or a key before it is used, in this order.
struct HeadTransform {
  RowNorm norm;
  size_t unnormed = 0;  // The first elements, which the norm leaves out.
  std::span<const float> cosines;
  std::span<const float> sines;
  float scale = 1;
};

// A query's softmax over some positions, each of which weighs exp(score - top_score).
struct Softmax {
  float top_score;
  float weight;  // Of them all.
};

// A tile of queries against one block of one head's cache.
struct BlockAttention {
  const std::byte* queries;
  int rows;
  int head_dim;
  int value_dim;
  float cap;  // Of the scores, or 0.
  // Each row sees the block's positions from its `hidden` up to its `visible`. Both rise by row.
  const int* hidden;
  const int* visible;
  const std::byte* const* strips;    // kBlock / kStrip of them, all readable.
  const std::byte* const* upcoming;  // As many, whose keys are needed next.

  // The results for each row.
  Softmax* softmax;
  Matrix values;  // Their weighted sum.
};

// What a token does to one head's recurrent state.
struct ScanGate {
  float decay;
  float strength;  // Of the update.
};

// Some tokens through one panel of a head's state.
struct Recurrence {
  float* state;  // [key element][panel column]
  bool delta;
  float skip;
  std::span<const ScanGate> gates;  // For each token.
  Matrix queries;
  Matrix keys;
  Matrix values;  // No wider than a panel.
  Matrix out;
};

// One way to multiply activations with weights.
struct Multiplier {
  size_t chunk_bytes;  // Of one row's operands.
  void (*pack_row)(std::span<const float> in, RowNorm norm, int row, int rows, std::byte* tile);
  void (*multiply)(const TileProduct& product);
  // Over the whole depth. Only the weights, the bias and the results of the second count. It may be
  // null.
  void (*multiply_pair)(std::span<const TileProduct, 2> products);
};

struct Kernels {
  DType dtype;
  int lanes;      // Floats in a vector.
  int tile_rows;  // The most that fit the registers.
  size_t operand_size;

  // rowwise.h
  void (*normalize)(std::span<const float> in, RowNorm norm, float* out);
  void (*centre)(std::span<const float> in, float* out);  // Takes the mean off.
  // As the gate of `values`, unless that is null.
  void (*activate)(std::span<const float> in, Activation activation, const float* values,
                   float* out);
  void (*scale)(std::span<const float> in, float factor, float* out);
  // out = left * left_factor + right * right_factor
  void (*blend)(std::span<const float> left, float left_factor, const float* right,
                float right_factor, float* out);

  // linear.h. Attention takes the same operands.
  Multiplier plain;

  // integer_linear.h. It takes any code but fp8.
  Multiplier rounded;

  // dequantize.h
  Multiplier exact;
  // Up to a slab of a panel, as [depth][column], without the factors.
  void (*dequantize)(const Scheme& scheme, const std::byte* slab, int chunks, float* out);
  // From fp8 to `dtype`, exactly. The count is a multiple of 16.
  void (*widen_fp8)(Fp8 type, std::span<const std::byte> in, std::byte* out);

  // attention.h
  void (*transform_head)(std::span<const float> in, const HeadTransform& transform, float* out);
  void (*store_in_strip)(std::span<const float> key, std::span<const float> value, int slot,
                         std::byte* strip);
  void (*attend)(const BlockAttention& block);

  // recurrence.h
  // out = silu(bias + the sum of inputs[i] * taps[i])
  void (*convolve)(std::span<const float* const> inputs, const float* const* taps,
                   const float* bias, std::span<float> out);
  void (*recur)(const Recurrence& recurrence);

  // scan.h. All of these pass over NaN.
  float (*largest)(std::span<const float> values);
  // The index of the first such value, or else the size.
  size_t (*find_above)(std::span<const float> values, float bound);
  int (*count_above)(std::span<const float> values, float bound);
  double (*sum_at_least)(std::span<const float> values, float floor);
  // Returns how many. `out` has room for all of `values`.
  size_t (*copy_at_least)(std::span<const float> values, float floor, float* out);
  // out = exp((logit - top) * factor), or 0 for a logit below `floor`.
  void (*exponentiate)(std::span<const float> logits, float top, float factor, float floor,
                       float* out);

  // peaks.h
  // Reads `streams` equal parts side by side, and returns something that depends on all of it.
  uint32_t (*read_through)(std::span<const std::byte> memory, int streams);
  // Returns the operations that it did.
  double (*multiply_in_place)(int rounds);

  int panel_columns() const { return kPanelVectors * lanes; }
};

Kernels portable_kernels(DType dtype);
#if defined(__x86_64__)
Kernels avx2_kernels(DType dtype);
Kernels avx512_kernels(DType dtype);
Kernels avx512_vnni_kernels(DType dtype);
Kernels avx512_bf16_kernels(DType dtype);
#elif defined(__aarch64__)
Kernels neon_kernels(DType dtype);
Kernels neon_bf16_kernels(DType dtype);
#endif

}  // namespace quire::cpu
