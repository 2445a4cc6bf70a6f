#pragma once

#include <array>

#include "backends/cuda/kernels/linear.h"

namespace quire::cuda {

inline constexpr int kMaxGroups = 2;     // Warpgroups in a block.
inline constexpr int kGroupRows = 64;    // Of the weight, for one warpgroup.
inline constexpr int kStepColumns = 64;  // Of the weight and the input, at a time.
inline constexpr std::array kTileTokens{16, 32, 64, 112, 128, 160, 208, 256};

constexpr int step_columns(const LinearArgs& args) {
  return args.is_quantized() ? kSlab : kStepColumns;
}

// Unpacked weights take registers, and a slab's worth of 16-bit inputs takes shared memory.
constexpr bool has_tile(const LinearArgs& args, int tokens) {
  if (!args.unpacks()) return true;
  return (tokens & (tokens - 1)) == 0 && tokens <= 128;
}

// How a product is shared out. Only `splits` changes the order of its sums.
struct Tiling {
  int tokens;  // In a block's tile: one of kTileTokens.
  int groups;  // Up to kMaxGroups.
  int splits = 1;

  bool operator==(const Tiling&) const = default;

  constexpr int weight_tiles(const LinearArgs& args) const {
    return ceil_div(args.product_width(), groups * kGroupRows);
  }
  constexpr int token_tiles(const LinearArgs& args) const { return ceil_div(args.rows, tokens); }

  constexpr int split_steps(const LinearArgs& args) const {
    return ceil_div(args.inputs, step_columns(args) * splits);
  }

  constexpr int tasks(const LinearArgs& args) const {
    return weight_tiles(args) * token_tiles(args) * splits;
  }
};

constexpr bool can_tile(const Epilogue& epilogue) {
  return epilogue.is_usual() &&
         int{epilogue.gated} + int{epilogue.wide} + int{epilogue.residual != nullptr} <= 1;
}

// The product and epilogue of a Linear op, but not its norm, on sm_90. With splits there is no
// epilogue but `wide`, and `out` gets one partial product for each.
void tiled_linear(const Queue& queue, const LinearArgs& args, const Tiling& tiling);

// The same for quantized weights, and for fp8 ones with inputs in fp8.
void tiled_bands(const Queue& queue, const LinearArgs& args, const Tiling& tiling);
void tiled_fp8(const Queue& queue, const LinearArgs& args, const Tiling& tiling);

}  // namespace quire::cuda
