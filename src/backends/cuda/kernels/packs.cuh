#pragma once

// For kernels in which a thread takes one pack of a matrix.

#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numeric.cuh"
#include "backends/cuda/kernels/rowwise.h"

namespace quire::cuda {

inline constexpr int kPackThreads = 256;

inline Grid grid_over(Extent extent) {
  return {dim3(extent.rows, ceil_div(extent.width, kPackThreads * kPack)), kPackThreads};
}

__device__ inline int own_column() { return (blockIdx.y * kPackThreads + threadIdx.x) * kPack; }
__device__ inline int64_t own_offset(int pitch, int row = blockIdx.x) {
  return int64_t{row} * pitch + own_column();
}

// `terms` may be null.
template <typename T>
__device__ void accumulate(Pack<float>& sums, const void* terms, int64_t offset, float factor = 1) {
  if (terms == nullptr) return;
  const Pack<float> more = load_floats(static_cast<const T*>(terms) + offset);
#pragma unroll
  for (int i = 0; i < kPack; ++i) sums.at[i] = fmaf(factor, more.at[i], sums.at[i]);
}

}  // namespace quire::cuda
