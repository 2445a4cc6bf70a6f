#pragma once

#include "backends/cuda/kernels/hopper/tiled_product.cuh"
#include "backends/cuda/kernels/inputs.h"
#include "backends/cuda/kernels/unpack.cuh"

namespace quire::cuda::tiled {

// Unless both sides are in fp8, each warp unpacks its band's slab into registers, while the tensor
// cores work on the one before.
template <bool kInFp8>
struct BandProduct {
  static constexpr bool kQuantized = true;
  static constexpr int kStep = kSlab;
  static constexpr int kGroupBands = kGroupRows / kBandRows;
  static constexpr int kBoxes = kInFp8 ? 1 : 2;  // Of the tokens, in a step.

  static void describe(Job& job, int input_rows) {
    const LinearArgs& args = job.args;
    const int columns = kInFp8 ? fp8_pitch(args.inputs) / 2 : pitch_of(args.inputs);
    job.in = map_tensor(args.in, {columns, input_rows, 1}, {kStepColumns, job.tiling.tokens, 1});
    job.group_bytes = kGroupBands * args.bands.slab_bytes;
    job.token_bytes = kBoxes * job.tiling.tokens * kRowBytes;
  }

  // Past the last band, that one stands in.
  __device__ static void load_weights(const Job& job, const Task& task, int input,
                                      const Stage& stage, uint64_t policy) {
    const Bands& bands = job.args.bands;
    const int first = task.output >> (job.args.epilogue.gated ? 3 : 4);
    const auto* slabs = static_cast<const std::byte*>(job.args.weight) +
                        bands.offset(task.matrix * bands.count, input / kSlab);
    const uint32_t band_bytes = bands.slabs * bands.slab_bytes;
#pragma unroll
    for (int i = 0; i < kMaxGroups * kGroupBands; ++i) {
      if (i == job.tiling.groups * kGroupBands) break;
      copy_bulk(stage.weights(i / kGroupBands) + i % kGroupBands * bands.slab_bytes,
                slabs + uint64_t{band_bytes} * min(first + i, bands.count - 1), bands.slab_bytes,
                stage.filled(), policy);
    }
  }

  __device__ static void load_tokens(const Job& job, const Task& task, int input,
                                     const Stage& stage) {
#pragma unroll
    for (int i = 0; i < kBoxes; ++i) {
      Box{&job.in, input / 2 * kBoxes + i * kStepColumns, task.input_token}.copy(
          stage.tokens() + i * job.tiling.tokens * kRowBytes, stage.filled());
    }
  }

  template <typename T, int kSums>
  __device__ static void multiply(const Job& job, const Task& task, int group, Stage& stage,
                                  float (&sums)[kSums]) {
    if constexpr (kInFp8) {
      multiply_in_place<Fp8, kStep>(task, group, stage, sums);
    } else {
      multiply_unpacked<T>(job, task, group, stage, sums);
    }
  }

  // The running products must keep their registers until they are awaited. ptxas would drop a plain
  // copy and unpack straight into those, so this reads the old value too, under a mask of zeros.
  __device__ static void replace(uint32_t& old, uint32_t next, uint32_t zeros) {
    asm volatile("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(old) : "r"(zeros), "r"(next) : "memory");
  }

  template <typename T, int kSums>
  __device__ static void multiply_unpacked(const Job& job, const Task& task, int group,
                                           Stage& stage, float (&sums)[kSums]) {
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
