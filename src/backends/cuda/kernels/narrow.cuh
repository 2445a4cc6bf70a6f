#pragma once

// Keys and values in fp8.

#include <cuda_fp8.h>

#include "backends/cuda/kernels/numeric.cuh"
#include "base/minifloat.h"

namespace quire::cuda {

// Never NaN nor infinite.
template <typename T>
__device__ uint2 narrowed(const Pack<T>& pack, Fp8 type, float scale) {
  const Pack<float> x = cast_pack<float>(pack);
  const auto one = [&](int i) { return fminf(__fdividef(x.at[i], scale), largest_of(type)); };
  const auto two = [&](int i) -> uint32_t {
    const float2 pair{one(i), one(i + 1)};
    return type == Fp8::e4m3 ? __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3)
                             : __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E5M2);
  };
  return {two(0) | two(2) << 16, two(4) | two(6) << 16};
}

// Exactly, and without the scale. The bits move to a wider exponent, and a product mends its bias.
template <typename T>
__device__ Pack<T> widened(uint2 bytes, Fp8 type) {
  constexpr bool kIsHalf = std::is_same_v<T, __half>;
  using Pair = std::conditional_t<kIsHalf, __half2, __nv_bfloat162>;
  constexpr int kMantissa = kIsHalf ? 10 : 7;
  const int shift = 8 + mantissa_bits(type) - kMantissa;
  const uint32_t factor = ((kIsHalf ? 30 : 254) - exponent_bias(type) << kMantissa) * 0x10001U;
  Pack<T> pack;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t high = __byte_perm(i < 2 ? bytes.x : bytes.y, 0, i % 2 == 0 ? 0x1404 : 0x3424);
    const uint32_t bits = (high & 0x80008000) | (high & 0x7f007f00) >> shift;
    reinterpret_cast<Pair*>(pack.at)[i] =
        __hmul2(*reinterpret_cast<const Pair*>(&bits), *reinterpret_cast<const Pair*>(&factor));
  }
  return pack;
}

}  // namespace quire::cuda
