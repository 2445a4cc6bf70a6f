#include <algorithm>
#include <array>

#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/ranks.h"
#include "program/placement.h"

namespace quire::cuda {
namespace {

template <typename T>
__global__ void sum_kernel(int pitch, const void* terms, int count, const void* residual,
                           void* out) {
  release_next();
  if (own_column() >= pitch) return;
  Pack<float> sums{};
#pragma unroll 2
  for (int i = 0; i < count; ++i)
    accumulate<T>(sums, terms, own_offset(pitch, i * gridDim.x + blockIdx.x));
  accumulate<T>(sums, residual, own_offset(pitch));
  store_floats(static_cast<T*>(out) + own_offset(pitch), sums);
}

// In words of 16 bytes: where each part starts in a row, and then the row's end.
using Bounds = std::array<int, kMostTensorRanks + 1>;

__global__ void join_kernel(const __grid_constant__ Bounds bounds, const uint4* parts,
                            int64_t part_words, uint4* out) {
  release_next();
  const int64_t row = blockIdx.x;
  const int part = blockIdx.z;
  const int word = blockIdx.y * kPackThreads + threadIdx.x;
  const int pitch = bounds[part + 1] - bounds[part];
  if (word < pitch)
    out[row * bounds[gridDim.z] + bounds[part] + word] =
        parts[part * part_words + row * pitch + word];
}

}  // namespace

void sum_terms(const Queue& queue, Extent extent, const void* terms, int count,
               const void* residual, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<sum_kernel<T>>(queue.serial(), grid_over(extent), pitch_of(extent.width), terms, count,
                          residual, out);
  });
}

void join_parts(const Queue& queue, int rows, std::span<const Range> columns, bool wide,
                const void* parts, size_t part_bytes, void* out) {
  Bounds bounds{};
  int widest = 0;
  for (size_t i = 0; i < columns.size(); ++i) {
    bounds[i + 1] = pitch_of(columns[i].end()) / kPack * (wide ? 2 : 1);
    widest = std::max(widest, bounds[i + 1] - bounds[i]);
  }
  const dim3 blocks(rows, ceil_div(widest, kPackThreads), columns.size());
  launch<join_kernel>(queue.serial(), {blocks, kPackThreads}, bounds,
                      static_cast<const uint4*>(parts),
                      static_cast<int64_t>(part_bytes / sizeof(uint4)), static_cast<uint4*>(out));
}

}  // namespace quire::cuda
