#pragma once

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda {

// Below any score, yet finite, so that a difference of two is never NaN.
inline constexpr float kLowestScore = -1e30F;

__device__ inline float sink_weight(const AttentionArgs& args, int head, float top) {
  return args.sinks != nullptr ? fast_exp2(args.sinks[head] * kLog2E - top) : 0;
}

__device__ inline float result_scale(const AttentionArgs& args) {
  return args.out_scale != 0 ? __fdividef(args.narrow.value_scale, args.out_scale)
                             : args.narrow.value_scale;
}

// A warp's tensor cores leave 16 rows of sums. A lane's sum i is of row 8 * half_of(i) + lane / 4.
constexpr int half_of(int i) { return i / 2 % 2; }
__device__ inline int column_of(int i) { return i / 4 * 8 + lane_index() % 4 * 2 + i % 2; }

// The softmax of such rows over keys that come a tile at a time (Dao, FlashAttention-2, 2023).
class RunningSoftmax {
 public:
  // Comes before `mask`.
  template <int kCount>
  __device__ static void cap(float (&scores)[kCount], const AttentionArgs& args) {
    if (args.cap == 0) return;
    const float factor = __fdividef(args.scale, args.cap);
#pragma unroll
    for (float& score : scores) asm("tanh.approx.f32 %0, %1;" : "=f"(score) : "f"(score * factor));
  }

  // What `soften` takes, after `cap`.
  __device__ static float scale_of(const AttentionArgs& args) {
    return (args.cap == 0 ? args.scale : args.cap) * kLog2E;
  }

  // Hides the keys for which `is_hidden(half, key)`.
  template <int kCount, typename IsHidden>
  __device__ static void mask(float (&scores)[kCount], IsHidden is_hidden) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (is_hidden(half_of(i), column_of(i))) scores[i] = -INFINITY;
    }
  }

  // Turns scores into weights: 2^(scale * score - top).
  template <int kCount>
  __device__ void soften(float (&scores)[kCount], float scale) {
    float best[2] = {-INFINITY, -INFINITY};
#pragma unroll
    for (int i = 0; i < kCount; ++i) best[half_of(i)] = fmaxf(best[half_of(i)], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = fmaxf(tops_[half], __fmul_rn(warp_max<4>(best[half]), scale));
      shrinks_[half] = fast_exp2(tops_[half] - top);
      tops_[half] = top;
      // Never fused, so that every copy of this code rounds alike.
      totals_[half] = __fmul_rn(totals_[half], shrinks_[half]);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      scores[i] = fast_exp2(fmaf(scores[i], scale, -tops_[half_of(i)]));
      totals_[half_of(i)] += scores[i];
    }
  }

  // Whether the last `soften` raised a top of any lane. If not, `rescale` changes nothing.
  __device__ bool has_risen() const {
    return __any_sync(kAllLanes, shrinks_[0] != 1 || shrinks_[1] != 1);
  }

  // For what was mixed under the tops before the last `soften`.
  template <int kCount>
  __device__ void rescale(float (&mixed)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) mixed[i] *= shrinks_[half_of(i)];
  }

  // Comes last. `head_of(row)` is the query head of one of the 16 rows.
  template <typename HeadOf>
  __device__ void add_sinks(const AttentionArgs& args, HeadOf head_of) {
    if (args.sinks == nullptr || lane_index() % 4 != 0) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      totals_[half] += sink_weight(args, head_of(8 * half + lane_index() / 4), tops_[half]);
    }
  }

  // A row's result is its mix over its total.
  __device__ float top(int half) const { return tops_[half]; }
  __device__ float total(int half) const { return warp_sum<4>(totals_[half]); }

  // Writes the results from element `start_of(row)` on, for the rows where that is not negative.
  template <typename T, int kCount, typename StartOf>
  __device__ void write(const AttentionArgs& args, const float (&mixed)[kCount], int columns,
                        StartOf start_of) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float factor = result_scale(args) / total(half);
      const int64_t start = start_of(8 * half + lane_index() / 4);
      const int end = start < 0 ? 0 : columns;
      if (args.out_scale != 0) {
        write_fp8(mixed, half, factor, static_cast<uint8_t*>(args.out) + start, end);
      } else {
        write_plain(mixed, half, factor, static_cast<T*>(args.out) + start, end);
      }
    }
  }

 private:
  // Neighbouring lanes swap pairs first, so that each store fills whole sectors.
  template <typename T, int kCount>
  __device__ static void write_plain(const float (&mixed)[kCount], int half, float factor, T* out,
                                     int columns) {
    const bool odd = lane_index() % 2 != 0;
#pragma unroll
    for (int i = 2 * half; i < kCount; i += 8) {
      const uint32_t left = pair_of<T>(mixed[i] * factor, mixed[i + 1] * factor);
      const uint32_t right = pair_of<T>(mixed[i + 4] * factor, mixed[i + 5] * factor);
      const uint32_t got = __shfl_xor_sync(kAllLanes, odd ? left : right, 1);
      const int column = odd ? column_of(i + 4) - 2 : column_of(i);
      if (column >= columns) continue;
      *reinterpret_cast<uint2*>(out + column) = odd ? uint2{got, right} : uint2{left, got};
    }
  }

  // A lane's four columns of each run are a quad.
  template <int kCount>
  __device__ static void write_fp8(const float (&mixed)[kCount], int half, float factor,
                                   uint8_t* out, int columns) {
#pragma unroll
    for (int i = 2 * half; i < kCount; i += 8) {
      const int run = i / 8 * kFp8Run;
      if (run >= columns) continue;
      *reinterpret_cast<uint32_t*>(out + run + lane_index() % 4 * 4) = fp8_quad(
          {mixed[i] * factor, mixed[i + 4] * factor, mixed[i + 1] * factor, mixed[i + 5] * factor});
    }
  }

  float tops_[2] = {kLowestScore, kLowestScore};
  float totals_[2] = {};
  float shrinks_[2];
};

// The weights of 16 keys, as the left side of a product.
template <typename T>
__device__ Fragments as_fragments(const float* weights) {
  Fragments fragments;
#pragma unroll
  for (int i = 0; i < 4; ++i) fragments.at[i] = pair_of<T>(weights[2 * i], weights[2 * i + 1]);
  return fragments;
}

}  // namespace quire::cuda
