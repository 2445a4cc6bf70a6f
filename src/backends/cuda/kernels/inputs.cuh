#pragma once

// What a whole block does to a row on its way into a product.

#include "backends/cuda/kernels/inputs.h"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda {

template <typename T>
__device__ void warm_scale(NormArgs norm, int width) {
  for (int column = threadIdx.x * kPack; column < width; column += blockDim.x * kPack) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(static_cast<const T*>(norm.scale) + column));
  }
}

template <int kThreads, typename T>
__device__ float fitting_scale(const T* row, int pitch, float* of_warps) {
  constexpr int kWarps = kThreads / kWarp;
  float largest = 0x1p-100F;
  for (int column = threadIdx.x * kPack; column < pitch; column += kThreads * kPack) {
    for (const float x : load_floats(row + column).at) largest = fmaxf(largest, fabsf(x));
  }
  largest = warp_max(largest);
  if (lane_index() == 0) of_warps[warp_index()] = largest;
  __syncthreads();
  return warp_max<kWarps>(of_warps[lane_index() % kWarps]) / largest_of(Fp8::e4m3);
}

// Each thread has written its own packs of the row, up to `pitch`. It becomes row blockIdx.x.
template <int kThreads, typename T>
__device__ void round_row(const T* row, int pitch, float* of_warps, Rounding rounding, void* rows) {
  float scale = rounding.fixed_scale;
  if (rounding.token_scales != nullptr) {
    scale = fitting_scale<kThreads>(row, pitch, of_warps);
    if (threadIdx.x == 0) rounding.token_scales[blockIdx.x] = scale;
  } else {
    __syncthreads();
  }
  const float inverse = 1 / scale;
  uint8_t* out = static_cast<uint8_t*>(rows) + int64_t{blockIdx.x} * pitch;
  for (int column = threadIdx.x * kFp8Run; column < pitch; column += kThreads * kFp8Run) {
    const Pack<float> first = load_floats(row + column);
    const Pack<float> second = load_floats(row + column + kPack);
    Pack<uint16_t> codes;
#pragma unroll
    for (int i = 0; i < kPack; ++i)
      codes.at[i] = fp8_pair(first.at[i] * inverse, second.at[i] * inverse);
    store_pack(reinterpret_cast<uint16_t*>(out + column), codes);
  }
}

constexpr size_t staged_bytes(int width) { return fp8_pitch(width) * sizeof(uint16_t); }

// Brings row blockIdx.x to `staged_bytes` of dynamic shared memory, under its norm if it has one.
template <int kThreads, typename T>
__device__ const T* stage_row(const void* rows, int width, NormArgs norm, float* of_warps) {
  T* row = dynamic_shared<T>();
  const T* in = static_cast<const T*>(rows) + int64_t{blockIdx.x} * pitch_of(width);
  for (int column = threadIdx.x * kPack; column < fp8_pitch(width); column += kThreads * kPack)
    copy_async(row + column, in + (column < width ? column : 0), column < width);
  commit_copies();
  await_copies();
  if (norm.scale == nullptr) return row;
  sum_squares<kThreads>(row, width, of_warps);
  __syncthreads();
  scale_row<kThreads>(row, width, of_warps, static_cast<const T*>(norm.scale), norm.epsilon,
                      norm.offset, row);
  return row;
}

}  // namespace quire::cuda
