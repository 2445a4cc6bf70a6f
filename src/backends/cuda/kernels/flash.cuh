#pragma once

#include "backends/cuda/kernels/heads.cuh"
#include "backends/cuda/kernels/softmax.cuh"

namespace quire::cuda {

// The right sides of the products with 16 keys or values, and 16 of their columns.
template <typename Heads>
__device__ Fragments key_fragments(Heads& keys, int key, int column) {
  const int lane = lane_index();
  return load_fragments(keys.at(key + lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8));
}

template <typename Heads>
__device__ Fragments value_fragments(Heads& values, int key, int column) {
  return load_transposed_fragments(
      values.at(key + lane_index() % 16, column + lane_index() / 16 * 8));
}

// One warp's attention for 16 * kRowTiles queries over kKeys keys at a time. A lane holds part of
// rows `row_of(0)`, `row_of(1)`, ... Keys and values are in any layout that has such fragments.
template <typename T, int kDim, int kRowTiles, int kKeys>
class Flash {
 public:
  __device__ explicit Flash(const AttentionArgs& args)
      : args_(args), scale_(RunningSoftmax::scale_of(args)) {}

  __device__ static int row_of(int r) { return 8 * r + lane_index() / 4; }

  template <typename Keys>
  __device__ void score(const T* queries, Keys& keys) {
    const int lane = lane_index();
    queries += lane % 16 * kPitch + lane / 16 * 8;
#pragma unroll
    for (int i = 0; i < kRowTiles * kScores; ++i) scores_[i / kScores][i % kScores] = 0;
#pragma unroll
    for (int column = 0; column < kDim; column += 16) {
      Fragments q[kRowTiles];
#pragma unroll
      for (int t = 0; t < kRowTiles; ++t) q[t] = load_fragments(queries + 16 * t * kPitch + column);
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        const Fragments k = key_fragments(keys, key, column);
#pragma unroll
        for (int t = 0; t < kRowTiles; ++t) multiply_both<T>(scores_[t] + key / 2, q[t], k);
      }
    }
#pragma unroll
    for (int t = 0; t < kRowTiles; ++t) RunningSoftmax::cap(scores_[t], args_);
  }

  // Hides from the lane's row r those of these keys for which `is_hidden(r, key)`.
  template <typename IsHidden>
  __device__ void mask(IsHidden is_hidden) {
#pragma unroll
    for (int t = 0; t < kRowTiles; ++t) {
      RunningSoftmax::mask(scores_[t],
                           [&](int half, int key) { return is_hidden(2 * t + half, key); });
    }
  }

  template <typename Values>
  __device__ void mix(Values& values) {
#pragma unroll
    for (int t = 0; t < kRowTiles; ++t) {
      softmaxes_[t].soften(scores_[t], scale_);
      softmaxes_[t].rescale(mixed_[t]);
    }
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      Fragments weights[kRowTiles];
#pragma unroll
      for (int t = 0; t < kRowTiles; ++t) weights[t] = as_fragments<T>(scores_[t] + key / 2);
#pragma unroll
      for (int column = 0; column < kDim; column += 16) {
        const Fragments v = value_fragments(values, key, column);
#pragma unroll
        for (int t = 0; t < kRowTiles; ++t) multiply_both<T>(mixed_[t] + column / 2, weights[t], v);
      }
    }
  }

  __device__ float top(int r) const { return softmaxes_[r / 2].top(r % 2); }
  __device__ float total(int r) const { return softmaxes_[r / 2].total(r % 2); }

  // The warp's first row is query `first`.
  __device__ void write(const Queries& queries, int first) {
#pragma unroll
    for (int t = 0; t < kRowTiles; ++t, first += 16) {
      softmaxes_[t].add_sinks(args_, [&](int row) { return queries.head(first + row); });
      softmaxes_[t].template write<T>(args_, mixed_[t], args_.head_dim,
                                      [&](int row) { return queries.result(args_, first + row); });
    }
  }

  // Calls visit(column, first, second) for the lane's pairs of row r's mix.
  template <typename Visit>
  __device__ void each_mixed_pair(int r, Visit visit) const {
#pragma unroll
    for (int i = r % 2 * 2; i < kDim / 2; i += 4) {
      visit(column_of(i), mixed_[r / 2][i], mixed_[r / 2][i + 1]);
    }
  }

 private:
  static constexpr int kPitch = kHeadPitch<kDim>;
  static constexpr int kScores = kKeys / 2;

  const AttentionArgs& args_;
  float scale_;
  float scores_[kRowTiles][kScores];
  float mixed_[kRowTiles][kDim / 2] = {};
  RunningSoftmax softmaxes_[kRowTiles];
};

}  // namespace quire::cuda
