#pragma once

#include <algorithm>

#include "backends/cuda/kernels/hopper/tiled_linear.h"

namespace quire::cuda {

// Divides by multiplying, as a division takes a lone warp over a hundred cycles.
class Divisor {
 public:
  explicit Divisor(int value) : value_(value), inverse_(ceil_div(uint64_t{1} << 63, value)) {}

  __device__ int quotient(int number) const {
    return __umul64hi(uint64_t{1} * number << 1, inverse_);
  }
  __device__ int remainder(int number) const { return number - quotient(number) * value_; }

 private:
  int value_;
  uint64_t inverse_;
};

// A tile of the output, over a stretch of the inputs.
struct Task {
  int output;
  int token;
  int split;
  int first_input;
  int end_input;
  int end_token;
  int input_token;  // The row of the input that goes with `token`.
  int matrix = 0;   // Among the stacked ones.
};

constexpr int group_outputs(const LinearArgs& args) {
  return args.epilogue.gated ? kGroupRows / 2 : kGroupRows;
}

// Tasks go through the weights for a band of tokens at a time, which then stays in L2.
class Schedule {
 public:
  Schedule(const LinearArgs& args, const Tiling& tiling)
      : rows_(args.rows),
        tokens_(tiling.tokens),
        tasks_(tiling.tasks(args)),
        inputs_(args.inputs),
        split_inputs_(tiling.split_steps(args) * step_columns(args)),
        block_outputs_(tiling.groups * group_outputs(args)),
        whole_bands_(tiling.token_tiles(args) / kBandTiles),
        splits_(tiling.splits),
        band_size_(kBandTiles * tiling.weight_tiles(args)),
        last_band_tiles_(std::max(1, tiling.token_tiles(args) % kBandTiles)) {}

  // Whether the tasks are known before the previous kernel ends.
  constexpr bool is_known_early() const { return true; }

  // Calls `visit` with each Task of this block.
  template <typename Visit>
  __device__ void each(Visit visit) const {
#pragma unroll 1
    for (int i = blockIdx.x; i < tasks_; i += gridDim.x) visit(task(i));
  }

  __device__ Task first() const { return task(blockIdx.x); }

 private:
  static constexpr int kBandTiles = 8;

  __device__ Task task(int index) const {
    const int split = splits_.remainder(index);
    const int tile = splits_.quotient(index);
    const int band = band_size_.quotient(tile);
    const int place = band_size_.remainder(tile);
    const bool is_whole = band < whole_bands_;
    const int weight_tile = is_whole ? place / kBandTiles : last_band_tiles_.quotient(place);
    const int token_tile = is_whole ? place % kBandTiles : last_band_tiles_.remainder(place);
    const int token = (band * kBandTiles + token_tile) * tokens_;
    return {.output = weight_tile * block_outputs_,
            .token = token,
            .split = split,
            .first_input = split * split_inputs_,
            .end_input = min((split + 1) * split_inputs_, inputs_),
            .end_token = rows_,
            .input_token = token};
  }

  int rows_;
  int tokens_;
  int tasks_;
  int inputs_;
  int split_inputs_;
  int block_outputs_;
  int whole_bands_;
  Divisor splits_;
  Divisor band_size_;
  Divisor last_band_tiles_;
};

}  // namespace quire::cuda
