#pragma once

// What a whole block does to a row on its way into a product.

#include <cuda_fp8.h>

#include "backends/cuda/kernels/inputs.h"
#include "backends/cuda/kernels/numeric.cuh"

namespace quire::cuda {

template <typename T>
__device__ void warm_scale(NormArgs norm, int width) {
  for (int column = threadIdx.x * kPack; column < width; column += blockDim.x * kPack) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(static_cast<const T*>(norm.scale) + column));
  }
}

// Each thread has written its own packs of the row, up to `pitch`.
template <int kThreads, typename T>
__device__ void round_row(const T* row, int pitch, float* of_warps, uint8_t* out,
                          float* token_scale) {
  constexpr int kWarps = kThreads / kWarp;
  float largest = 0x1p-100F;
  for (int column = threadIdx.x * kPack; column < pitch; column += kThreads * kPack) {
    for (const float x : load_floats(row + column).at) largest = fmaxf(largest, fabsf(x));
  }
  largest = warp_max(largest);
  if (lane_index() == 0) of_warps[warp_index()] = largest;
  __syncthreads();
  const float scale = warp_max<kWarps>(of_warps[lane_index() % kWarps]) / largest_of(Fp8::e4m3);
  if (threadIdx.x == 0) *token_scale = scale;
  const float inverse = 1 / scale;
  for (int column = threadIdx.x * 2 * kPack; column < pitch; column += kThreads * 2 * kPack) {
    const Pack<float> first = load_floats(row + column);
    const Pack<float> second = load_floats(row + column + kPack);
    Pack<uint16_t> codes;
#pragma unroll
    for (int i = 0; i < kPack; ++i)
      codes.at[i] = __nv_cvt_float2_to_fp8x2({first.at[i] * inverse, second.at[i] * inverse},
                                             __NV_SATFINITE, __NV_E4M3);
    store_pack(reinterpret_cast<uint16_t*>(out + column), codes);
  }
}

}  // namespace quire::cuda
