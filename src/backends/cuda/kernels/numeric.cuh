#pragma once

#include <cstdint>
#include <type_traits>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "backends/cuda/kernels/queue.h"

namespace quire::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;
inline constexpr float kLog2E = 1.44269504F;

__device__ inline int lane_index() { return threadIdx.x % kWarp; }
__device__ inline int warp_index() { return threadIdx.x / kWarp; }

template <typename T>
struct alignas(16) Pack {
  T at[kPack];
};

// Going through uint4 keeps the compiler from moving a pack element by element.
template <typename T>
__device__ Pack<T> load_pack(const T* from) {
  Pack<T> pack;
#pragma unroll
  for (int i = 0; i < sizeof(pack) / sizeof(uint4); ++i) {
    reinterpret_cast<uint4*>(&pack)[i] = reinterpret_cast<const uint4*>(from)[i];
  }
  return pack;
}

template <typename T>
__device__ void store_pack(T* to, const Pack<T>& pack) {
#pragma unroll
  for (int i = 0; i < sizeof(pack) / sizeof(uint4); ++i) {
    reinterpret_cast<uint4*>(to)[i] = reinterpret_cast<const uint4*>(&pack)[i];
  }
}

template <typename To, typename From>
__device__ Pack<To> cast_pack(const Pack<From>& from) {
  Pack<To> to;
#pragma unroll
  for (int i = 0; i < kPack; ++i) to.at[i] = static_cast<To>(from.at[i]);
  return to;
}

template <typename T>
__device__ Pack<float> load_floats(const T* from) {
  return cast_pack<float>(load_pack(from));
}

template <typename T>
__device__ Pack<float> floats_of(uint4 pack) {
  return load_floats(reinterpret_cast<const T*>(&pack));
}

template <typename T>
__device__ void store_floats(T* to, const Pack<float>& values) {
  store_pack(to, cast_pack<T>(values));
}

template <typename T>
__device__ Pack<T> made_finite(Pack<float> values) {
  constexpr float kLargest = std::is_same_v<T, __half> ? 65504.0F : 0x1.fep127F;
#pragma unroll
  for (float& value : values.at) value = fminf(fmaxf(value, -kLargest), kLargest);
  return cast_pack<T>(values);
}

// Two neighbouring elements in one register.
template <typename T>
__device__ uint32_t pair_of(float first, float second) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(first, second);
    return *reinterpret_cast<const uint32_t*>(&pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return *reinterpret_cast<const uint32_t*>(&pair);
  }
}

// The same in E4M3. What lies beyond its range is clamped.
__device__ inline uint32_t fp8_pair(float first, float second) {
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, __NV_E4M3);
}

__device__ inline uint32_t fp8_quad(float4 x) {
  return fp8_pair(x.x, x.y) | fp8_pair(x.z, x.w) << 16;
}

// Sums over each group of kLanes neighbouring lanes.
template <int kLanes = kWarp, typename Value>
__device__ Value warp_sum(Value value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

template <int kLanes = kWarp, typename Value>
__device__ Value warp_max(Value value) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = max(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

__device__ inline float fast_exp2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

// The two halves of an RMS norm by a whole block, with a barrier between them. The first leaves one
// partial sum for each warp.
template <int kThreads, typename T>
__device__ void sum_squares(const T* row, int width, float* partial_sums) {
  float sum = 0;
  for (int column = threadIdx.x * kPack; column < width; column += kThreads * kPack) {
    for (const float x : load_floats(row + column).at) sum += x * x;
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) partial_sums[warp_index()] = sum;
}

template <int kThreads, typename T>
__device__ void scale_row(const T* row, int width, const float* partial_sums, const T* scale,
                          float epsilon, float offset, T* out) {
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kThreads / kWarp; ++warp) sum += partial_sums[warp];
  const float factor = rsqrtf(sum / width + epsilon);
  for (int column = threadIdx.x * kPack; column < width; column += kThreads * kPack) {
    Pack<float> x = load_floats(row + column);
    const Pack<float> scales = load_floats(scale + column);
#pragma unroll
    for (int i = 0; i < kPack; ++i) x.at[i] *= factor * (scales.at[i] + offset);
    store_floats(out + column, x);
  }
}

}  // namespace quire::cuda
