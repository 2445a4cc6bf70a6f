#pragma once

// A quantized matrix on the device. It is cut into bands of 16 rows, and a band is its slabs one
// after another. In a gated matrix, a band is 8 gates and then their values.
//
// A slab has its fp16 numbers, [index][row], then its bytes likewise, and then its codes as the
// tensor cores want them. Lane l has rows l / 4 and l / 4 + 8, and of each a quad for every 16
// columns: columns 2q, 2q + 8, 2q + 1 and 2q + 9, for q = l % 4. A row's eight quads are
// `squeezed`.

#include <array>

#include "base/rounding.h"
#include "program/quantization.h"

namespace quire::cuda {

inline constexpr int kBandRows = 16;

constexpr int header_bytes(const Scheme& scheme) {
  return kBandRows * (2 * scheme.halves() + scheme.bytes());
}

constexpr int slab_bytes(const Scheme& scheme) {
  return header_bytes(scheme) + kBandRows * kSlab / 8 * bits_of(scheme.code);
}

inline constexpr int kMostSlabBytes = slab_bytes({Code::int8, Scaling::zero_point, 32});

// Where a word of a lane's first or second row lies among a slab's codes. Those of 8 bits are in
// rows, swizzled as Hopper's tensor cores read them. Of the others, a lane reads four at once.
constexpr int word_offset(int bits, int lane, int half, int word) {
  if (bits == 8) return (8 * half + lane / 4) * kSlab + (word ^ lane / 4) * 16 + lane % 4 * 4;
  if (word < 4) return (half * 32 + lane) * 16 + word * 4;
  return 1024 + ((half * (bits - 4) + word - 4) * 32 + lane) * 4;
}

// The column of 16 whose code a row's quads have at this place.
constexpr int column_at(int place) { return place / 2 + place % 2 * 8; }
constexpr int place_of(int column) { return column % 8 * 2 + column / 8; }

// Whether the fp8 tensor cores can take the codes as they are.
constexpr bool suits_fp8_cores(const Scheme& scheme) {
  return scheme == Scheme{Code::fp8} || scheme == Scheme{Code::fp8, Scaling::group, kSlab};
}

// Kernels have code of their own for each of these.
inline constexpr std::array kCommonSchemes{
    Scheme{Code::int4, Scaling::zero_point}, Scheme{Code::fp8},
    Scheme{Code::int4, Scaling::group},      Scheme{Code::fp4, Scaling::group, 32},
    Scheme{Code::fp8, Scaling::group},       Scheme{Code::fp4, Scaling::tiny, 16}};

struct Bands {
  Scheme scheme{};
  int common = 0;  // Its index among those, or their count.
  int slab_bytes = 0;
  int slabs = 0;                   // In a band.
  int count = 0;                   // In one of the stacked matrices.
  const float* factors = nullptr;  // Laid out as the biases are.
  // Unless null, the input for each column: `inputs` of them for each of the stacked matrices.
  const int* orders = nullptr;
  bool takes_fp8 = false;  // Whether inputs may be rounded for the fp8 tensor cores.
  float input_scale = 0;   // As in Quantization.

  constexpr int64_t offset(int band, int slab) const {
    return int64_t{band * slabs + slab} * slab_bytes;
  }
};

}  // namespace quire::cuda
