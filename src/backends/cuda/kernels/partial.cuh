#pragma once

#include "backends/cuda/kernels/softmax.cuh"

namespace quire::cuda {

// A stretch of context's share in four columns of a result. In memory, a row of partial results is
// the mix, then the top and the total.
template <int kDim>
struct Partial {
  static constexpr int kPitch = kDim + 4;

  float4 mixed{};
  float top = kLowestScore;
  float total = 0;

  // Of `count` rows that lie `stride` apart.
  __device__ static Partial merge(const float* row, int column, int count, int stride) {
    Partial sum;
#pragma unroll 8
    for (int i = 0; i < count; ++i, row += stride) {
      const float4 mixed = *reinterpret_cast<const float4*>(row + column);
      const float2 softmax = *reinterpret_cast<const float2*>(row + kDim);
      const float top = fmaxf(sum.top, softmax.x);
      const float a = fast_exp2(sum.top - top);
      const float b = fast_exp2(softmax.x - top);
      sum = {{a * sum.mixed.x + b * mixed.x, a * sum.mixed.y + b * mixed.y,
              a * sum.mixed.z + b * mixed.z, a * sum.mixed.w + b * mixed.w},
             top,
             a * sum.total + b * softmax.y};
    }
    return sum;
  }

  __device__ void save(float* row, int column) const {
    *reinterpret_cast<float4*>(row + column) = mixed;
    if (column == 0) *reinterpret_cast<float2*>(row + kDim) = {top, total};
  }

  template <typename T>
  __device__ void finish(const AttentionArgs& args, int head, T* out) const {
    const float factor = args.narrow.value_scale / (total + sink_weight(args, head, top));
    *reinterpret_cast<uint2*>(out) = {pair_of<T>(mixed.x * factor, mixed.y * factor),
                                      pair_of<T>(mixed.z * factor, mixed.w * factor)};
  }
};

}  // namespace quire::cuda
