#pragma once

#include "backends/cuda/kernels/hopper/slab_loads.cuh"

namespace quire::cuda::tiled {

// Both sides are in fp8. A stage has a group's codes together, and then its slabs' scales, if any.
struct Fp8Product {
  static constexpr bool kQuantized = true;
  static constexpr bool kInFp8 = true;
  static constexpr int kStep = kSlab;
  static constexpr int kCodeBytes = kBandRows * kSlab;
  static constexpr int kScaleBytes = header_bytes({Code::fp8, Scaling::group});

  static void describe(Job& job, int input_rows) {
    job.in = map_tensor(job.args.in, {fp8_pitch(job.args.inputs) / 2, input_rows, 1},
                        {kStepColumns, job.tiling.tokens, 1});
    job.group_bytes = kGroupBands * job.args.bands.slab_bytes;
    job.token_bytes = job.tiling.tokens * kRowBytes;
  }

  __device__ static bool has_scales(const Job& job) {
    return job.args.bands.slab_bytes > kCodeBytes;
  }

  __device__ static uint32_t scales_in(uint32_t weights, int band) {
    return weights + kGroupBands * kCodeBytes + band * kScaleBytes;
  }

  __device__ static void load_weights(const Job& job, const Task& task, int input,
                                      const Stage& stage, uint64_t policy) {
    const int header = job.args.bands.slab_bytes - kCodeBytes;
    each_slab(job, task, input, stage, [&](uint32_t to, int band, const std::byte* slab) {
      copy_bulk(to + band * kCodeBytes, slab + header, kCodeBytes, stage.filled(), policy);
    });
    if (!has_scales(job)) return;
    each_slab(job, task, input, stage, [&](uint32_t to, int band, const std::byte* slab) {
      copy_bulk(scales_in(to, band), slab, kScaleBytes, stage.filled(), policy);
    });
  }

  __device__ static void load_tokens(const Job& job, const Task& task, int input,
                                     const Stage& stage) {
    Box{&job.in, input / 2, task.input_token}.copy(stage.tokens(), stage.filled());
  }

  template <typename T, int kSums>
  __device__ static void multiply(const Job& job, const Task& task, int group, Stage& stage,
                                  float (&sums)[kSums]) {
    if (has_scales(job)) return multiply_scaled(task, group, stage, sums);
    multiply_in_place<Fp8, kStep>(task, group, stage, sums);
  }

 private:
  template <int kSums>
  __device__ static void rescale(float (&sums)[kSums], const float (&factors)[2]) {
    pin(sums);
#pragma unroll
    for (int i = 0; i < kSums; ++i) sums[i] *= factors[i / 2 % 2];
    pin(sums);
  }

  // A row's sums are kept in units of its latest scale, so they need no second set of registers.
  // While one group converts them, the other has the tensor cores.
  template <int kSums>
  __device__ static void multiply_scaled(const Task& task, int group, Stage& stage,
                                         float (&sums)[kSums]) {
    constexpr float kInPlaceOfZero = 0x1p-50F;
    const bool tells = lane_index() == 0;
    Barrier in_use{};
    float units[2] = {};
#pragma unroll 1
    for (int input = task.first_input; input < task.end_input; input += kStep) {
      const Operand weights(stage.weights(group));
      const Operand tokens(stage.tokens());
      const auto* scales = static_cast<const __half*>(
          __cvta_shared_to_generic(scales_in(stage.weights(group), warp_index() % kGroupBands)));
      stage.filled().await(stage.lap_parity());
      float ratios[2];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float scale = scales[8 * half + lane_index() / 4];
        const float unit = scale != 0 ? scale : kInPlaceOfZero;
        ratios[half] = __fdividef(units[half], unit);
        units[half] = unit;
      }
      await_products<0>();
      if (tells && input > task.first_input) in_use.arrive();
      rescale(sums, ratios);
      start_step<Fp8>(sums, weights, tokens);
      in_use = stage.emptied();
      stage.advance();
    }
    await_products<0>();
    if (tells) in_use.arrive();
    rescale(sums, units);
  }
};

}  // namespace quire::cuda::tiled
