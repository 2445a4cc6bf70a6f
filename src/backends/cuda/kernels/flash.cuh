#pragma once

#include "backends/cuda/kernels/heads.cuh"

namespace quire::cuda {

// Below any score, yet finite, so that a difference of two is never NaN.
inline constexpr float kLowestScore = -1e30F;

// One warp's attention for 16 * kRowTiles queries over kKeys keys at a time, with a running
// softmax (Dao, FlashAttention-2, 2023). A lane holds part of rows `row_of(0)`, `row_of(1)`, ...
template <typename T, int kDim, int kRowTiles, int kKeys>
class Flash {
 public:
  static constexpr int kLaneRows = 2 * kRowTiles;

  __device__ explicit Flash(float scale) : scale_(scale * kLog2E) {
#pragma unroll
    for (float& top : tops_) top = kLowestScore;
  }

  __device__ static int row_of(int r) { return 8 * r + lane_index() / 4; }

  __device__ void score(const T* queries, const T* keys) {
    const int lane = lane_index();
    queries += lane % 16 * kPitch + lane / 16 * 8;
    keys += (lane % 8 + lane / 16 * 8) * kPitch + lane / 8 % 2 * 8;
    each_score([](int, int, float& score) { score = 0; });
#pragma unroll
    for (int column = 0; column < kDim; column += 16) {
      Fragments q[kRowTiles];
#pragma unroll
      for (int t = 0; t < kRowTiles; ++t) q[t] = load_fragments(queries + 16 * t * kPitch + column);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        const Fragments k = load_fragments(keys + key * kPitch + column);
#pragma unroll
        for (int t = 0; t < kRowTiles; ++t) {
          multiply_add<T>(scores_[t][key / 8], q[t], k, 0);
          multiply_add<T>(scores_[t][key / 8 + 1], q[t], k, 1);
        }
      }
    }
  }

  // Hides from the lane's row r all of these keys after number `last_key(r)`.
  template <typename LastKey>
  __device__ void mask(LastKey last_key) {
    each_score([&](int r, int key, float& score) {
      if (key > last_key(r)) score = -INFINITY;
    });
  }

  __device__ void mix(const T* values) {
    soften();
    values += lane_index() % 16 * kPitch + lane_index() / 16 * 8;
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      Fragments weights[kRowTiles];
#pragma unroll
      for (int i = 0; i < 4 * kRowTiles; ++i) {
        const float* pair = &scores_[i / 4][key / 8 + i % 4 / 2][i % 2 * 2];
        weights[i / 4].at[i % 4] = pair_of<T>(pair[0], pair[1]);
      }
#pragma unroll
      for (int column = 0; column < kDim; column += 16) {
        const Fragments v = load_transposed_fragments(values + key * kPitch + column);
#pragma unroll
        for (int t = 0; t < kRowTiles; ++t) {
          multiply_add<T>(mixed_[t][column / 8], weights[t], v, 0);
          multiply_add<T>(mixed_[t][column / 8 + 1], weights[t], v, 1);
        }
      }
    }
  }

  // Row r's result is its mix over its total. Weights are relative to 2^top.
  __device__ float top(int r) const { return tops_[r]; }
  __device__ float total(int r) const { return warp_sum<4>(totals_[r]); }

  // Calls visit(column, first, second) for the lane's pairs of row r's mix.
  template <typename Visit>
  __device__ void each_mixed_pair(int r, Visit visit) {
#pragma unroll
    for (int i = 0; i < kDim / 8; ++i) {
      float* pair = &mixed_[r / 2][i][r % 2 * 2];
      visit(8 * i + lane_index() % 4 * 2, pair[0], pair[1]);
    }
  }

 private:
  static constexpr int kPitch = kHeadPitch<kDim>;

  template <typename Visit>
  __device__ void each_score(Visit visit) {
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        visit(r, i / 2 * 8 + lane_index() % 4 * 2 + i % 2,
              scores_[r / 2][i / 2][r % 2 * 2 + i % 2]);
      }
    }
  }

  // Turns the scores into weights, and rescales what was gathered under a lower top.
  __device__ void soften() {
    float best[kLaneRows];
#pragma unroll
    for (float& score : best) score = -INFINITY;
    each_score([&](int r, int, float& score) { best[r] = fmaxf(best[r], score); });
#pragma unroll
    for (int r = 0; r < kLaneRows; ++r) {
      const float top = fmaxf(tops_[r], warp_max<4>(best[r]) * scale_);
      const float shrink = fast_exp2(tops_[r] - top);
      tops_[r] = top;
      totals_[r] = __fmul_rn(totals_[r], shrink);  // Never fused, so every instance rounds alike.
      each_mixed_pair(r, [&](int, float& first, float& second) {
        first *= shrink;
        second *= shrink;
      });
    }
    each_score([&](int r, int, float& score) {
      score = fast_exp2(fmaf(score, scale_, -tops_[r]));
      totals_[r] += score;
    });
  }

  float scale_;
  float scores_[kRowTiles][kKeys / 8][4];
  float mixed_[kRowTiles][kDim / 8][4] = {};
  float tops_[kLaneRows];
  float totals_[kLaneRows] = {};
};

}  // namespace quire::cuda
