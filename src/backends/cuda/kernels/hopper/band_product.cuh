#pragma once

#include "backends/cuda/kernels/hopper/slab_loads.cuh"
#include "backends/cuda/kernels/unpack.cuh"

namespace quire::cuda::tiled {

// Each warp unpacks its band's slab into registers, while the tensor cores work on the one before.
struct BandProduct {
  static constexpr bool kQuantized = true;
  static constexpr bool kInFp8 = false;
  static constexpr int kStep = kSlab;
  static constexpr int kBoxes = kStep / kStepColumns;  // Of the tokens, in a step.

  static void describe(Job& job, int input_rows) {
    const LinearArgs& args = job.args;
    job.in = map_tensor(args.in, {pitch_of(args.inputs), input_rows, 1},
                        {kStepColumns, job.tiling.tokens, 1});
    job.group_bytes = kGroupBands * args.bands.slab_bytes;
    job.token_bytes = kBoxes * job.tiling.tokens * kRowBytes;
  }

  __device__ static void load_weights(const Job& job, const Task& task, int input,
                                      const Stage& stage, uint64_t policy) {
    const int bytes = job.args.bands.slab_bytes;
    each_slab(job, task, input, stage, [&](uint32_t to, int band, const std::byte* slab) {
      copy_bulk(to + band * bytes, slab, bytes, stage.filled(), policy);
    });
  }

  __device__ static void load_tokens(const Job& job, const Task& task, int input,
                                     const Stage& stage) {
#pragma unroll
    for (int i = 0; i < kBoxes; ++i) {
      Box{&job.in, input + i * kStepColumns, task.input_token}.copy(
          stage.tokens() + i * job.tiling.tokens * kRowBytes, stage.filled());
    }
  }

  // The running products must keep their registers until they are awaited. ptxas would drop a plain
  // copy and unpack straight into those, so this reads the old value too, under a mask of zeros.
  __device__ static void replace(uint32_t& old, uint32_t next, uint32_t zeros) {
    asm volatile("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(old) : "r"(zeros), "r"(next) : "memory");
  }

  template <typename T, int kSums>
  __device__ static void multiply(const Job& job, const Task& task, int group, Stage& stage,
                                  float (&sums)[kSums]) {
    const bool tells = lane_index() == 0;
    const Bands& bands = job.args.bands;
    const int own_slab = warp_index() % kGroupBands * bands.slab_bytes;
    Barrier in_use{};
    Fragments weights[kSlabSteps] = {};
#pragma unroll 1
    for (int input = task.first_input; input < task.end_input; input += kStep) {
      Fragments next[kSlabSteps];
      stage.filled().await(stage.lap_parity());
      SlabUnpacker<T>::run(
          bands,
          static_cast<const std::byte*>(__cvta_shared_to_generic(stage.weights(group) + own_slab)),
          next);
      await_products<0>();
      if (tells && input > task.first_input) in_use.arrive();
#pragma unroll
      for (int i = 0; i < 4 * kSlabSteps; ++i)
        replace(weights[i / 4].at[i % 4], next[i / 4].at[i % 4], bands.slab_bytes % 2);
      begin_products();
#pragma unroll
      for (int i = 0; i < kSlabSteps; ++i) {
        const Operand tokens(stage.tokens() + i / 4 * 2 * kSums * kRowBytes);
        start_product<T>(sums, weights[i], tokens.at(i % 4 * 16));
      }
      commit_products();
      in_use = stage.emptied();
      stage.advance();
    }
    await_products<0>();
    pin(sums);
    if (tells) in_use.arrive();
  }
};

}  // namespace quire::cuda::tiled
