#pragma once

#include "backends/cuda/kernels/hopper/tiled_product.cuh"

namespace quire::cuda::tiled {

struct PlainProduct {
  static constexpr bool kQuantized = false;
  static constexpr bool kInFp8 = false;
  static constexpr int kStep = kStepColumns;

  static void describe(Job& job, int input_rows) {
    const LinearArgs& args = job.args;
    const int columns = pitch_of(args.inputs);
    const int layers = args.epilogue.gated ? 2 : 1;
    job.weight = map_tensor(args.weight, {columns, args.layer_rows(), layers},
                            {kStep, group_outputs(args), layers});
    job.in = map_tensor(args.in, {columns, input_rows, 1}, {kStep, job.tiling.tokens, 1});
    job.group_bytes = kGroupRows * kRowBytes;
    job.token_bytes = job.tiling.tokens * kRowBytes;
  }

  __device__ static void load_weights(const Job& job, const Task& task, int input,
                                      const Stage& stage, uint64_t policy) {
    Box box{&job.weight, input, task.matrix * pitch_of(job.args.outputs) + task.output};
    box.copy(stage.weights(0), stage.filled(), policy);
    box.row += group_outputs(job.args);
    if (job.tiling.groups > 1) box.copy(stage.weights(1), stage.filled(), policy);
  }

  __device__ static void load_tokens(const Job& job, const Task& task, int input,
                                     const Stage& stage) {
    Box{&job.in, input, task.input_token}.copy(stage.tokens(), stage.filled());
  }

  template <typename T, int kSums>
  __device__ static void multiply(const Job&, const Task& task, int group, Stage& stage,
                                  float (&sums)[kSums]) {
    multiply_in_place<T, kStep>(task, group, stage, sums);
  }
};

}  // namespace quire::cuda::tiled
