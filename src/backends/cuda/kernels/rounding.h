#pragma once

// Rows of activations in E4M3, for the fp8 tensor cores. Each 16 columns lie in the order of a
// slab's quads.

#include "base/rounding.h"

namespace quire::cuda {

inline constexpr int kFp8Run = 16;

// In bytes.
constexpr int fp8_pitch(int width) { return round_up(width, kFp8Run); }

// What the rows have been divided by. With neither, they are not in fp8.
struct Rounding {
  float fixed_scale = 0;
  float* token_scales = nullptr;

  constexpr bool is_on() const { return fixed_scale != 0 || token_scales != nullptr; }
};

}  // namespace quire::cuda
