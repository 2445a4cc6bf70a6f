#pragma once

// Keys and values in fp8.

#include <cuda_fp8.h>

#include "backends/cuda/kernels/tensor_core.cuh"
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
  const int shift = kMantissa - mantissa_bits(type);
  const uint32_t kept = (0x8000U | 0x7fU << shift) * 0x10001U;
  uint32_t raise = 1U << shift;
  asm("" : "+r"(raise));  // As a product it leaves the busiest pipe to the other steps.
  const uint32_t factor = ((kIsHalf ? 30 : 254) - exponent_bias(type) << kMantissa) * 0x10001U;
  Pack<T> pack;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    uint32_t extended;  // Two bytes, each with its sign in a byte above it.
    asm("prmt.b32 %0, %1, 0, %2;"
        : "=r"(extended)
        : "r"(i < 2 ? bytes.x : bytes.y), "r"(i % 2 == 0 ? 0x9180 : 0xb3a2));
    const uint32_t bits = extended * raise & kept;
    reinterpret_cast<Pair*>(pack.at)[i] =
        __hmul2(*reinterpret_cast<const Pair*>(&bits), *reinterpret_cast<const Pair*>(&factor));
  }
  return pack;
}

// Heads in shared memory that are still in fp8, a row in the first half of a row of `Heads`. They
// become fp16 on their way to the tensor cores, which changes the order of each 16 columns.
template <Fp8 kType, typename Heads>
class NarrowHeads {
 public:
  __device__ explicit NarrowHeads(Heads& heads) : heads_(heads) {}

  // Lays out a pack of a query, so that its columns meet those of the keys.
  template <typename T>
  __device__ static void store_query(T* row, int column, const Pack<T>& pack) {
    const Pack<__half> halves = made_finite<__half>(cast_pack<float>(pack));
    const auto* pairs = reinterpret_cast<const uint32_t*>(halves.at);
    auto* to = reinterpret_cast<uint2*>(row + column / 16 * 16 + column % 16 / 2);
    to[0] = {pairs[0], pairs[2]};
    to[2] = {pairs[1], pairs[3]};
  }

  // The column of the values behind a column of their product.
  __device__ static int value_column(int column) {
    return column / 16 * 16 + column % 8 * 2 + column % 16 / 8;
  }

  __device__ friend Fragments key_fragments(NarrowHeads& keys, int key, int column) {
    uint32_t top, bottom;
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(top), "=r"(bottom)
                 : "r"(keys.own_row(key, column))
                 : "memory");
    return {halves(top), halves(top >> 16), halves(bottom), halves(bottom >> 16)};
  }

  __device__ friend Fragments value_fragments(NarrowHeads& values, int key, int column) {
    uint32_t top, bottom;
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(top), "=r"(bottom)
                 : "r"(values.own_row(key, column))
                 : "memory");
    top = __byte_perm(top, 0, 0x3120);
    bottom = __byte_perm(bottom, 0, 0x3120);
    return {halves(top), halves(bottom), halves(top >> 16), halves(bottom >> 16)};
  }

 private:
  __device__ uint32_t own_row(int key, int column) const {
    return shared_address(heads_.at(key + lane_index() % 16, column / 2));
  }

  // Of the two low bytes.
  __device__ static uint32_t halves(uint32_t bytes) {
    if constexpr (kType == Fp8::e5m2) return __byte_perm(bytes, 0, 0x1404);
#if __CUDA_ARCH__ >= 890
    uint32_t pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(bytes)));
    return pair;
#else
    return *reinterpret_cast<const uint32_t*>(widened<__half>({bytes, 0}, kType).at);
#endif
  }

  Heads& heads_;
};

}  // namespace quire::cuda
