#pragma once

#include "backends/cuda/kernels/bands.h"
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
  __device__ void finish(const AttentionArgs& args, int token, int head, int column) const {
    const float factor = result_scale(args) / (total + sink_weight(args, head, top));
    const float4 x{mixed.x * factor, mixed.y * factor, mixed.z * factor, mixed.w * factor};
    const int64_t start = (int64_t{token} * args.heads + head) * args.value_dim();
    if (args.out_scale == 0) {
      *reinterpret_cast<uint2*>(static_cast<T*>(args.out) + start + column) = {
          pair_of<T>(x.x, x.y), pair_of<T>(x.z, x.w)};
      return;
    }
    uint8_t* run = static_cast<uint8_t*>(args.out) + start + column / kFp8Run * kFp8Run;
    const uint32_t codes = fp8_quad(x);
#pragma unroll
    for (int i = 0; i < 4; ++i) run[place_of(column % kFp8Run + i)] = codes >> 8 * i;
  }
};

}  // namespace quire::cuda
