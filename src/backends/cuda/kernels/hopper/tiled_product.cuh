#pragma once

// The product for any number of rows. Weights are the rows of the matrix instruction and tokens its
// columns, so a tile can be as narrow as the batch. In each block one thread keeps a ring in shared
// memory full, and one or two warpgroups multiply what arrives.

#include <algorithm>

#include "backends/cuda/kernels/hopper/tensor_map.h"
#include "backends/cuda/kernels/hopper/tile_writer.cuh"
#include "backends/cuda/kernels/hopper/transfers.cuh"
#include "backends/cuda/kernels/launch.cuh"

namespace quire::cuda::tiled {

inline constexpr int kMaxStages = 24;
inline constexpr int kRowBytes = kStepColumns * sizeof(uint16_t);
inline constexpr int kGroupBytes = kGroupRows * kRowBytes;

struct Job {
  CUtensorMap weight;  // A gated one has two layers: the gates and their values.
  CUtensorMap in;
  LinearArgs args;
  Tiling tiling;
  int stages;
  int stage_bytes;  // Each group's weights, then the tokens.
};

// Shared memory holds this, and then the ring.
struct alignas(1024) Shared {
  TurningSpace turning[kMaxGroups];
  uint64_t barriers[2][kMaxStages];
};

// A place in the ring.
class Stage {
 public:
  __device__ explicit Stage(const Job& job, int index = 0) : job_(job), index_(index) {
    asm volatile("" : "+r"(base_));  // Or it is worked out again at each use, from a slow register.
  }

  __device__ uint32_t lap_parity() const { return lap_parity_; }
  __device__ Barrier filled() const { return barrier(0); }
  __device__ Barrier emptied() const { return barrier(1); }
  __device__ uint32_t tokens() const { return weights(job_.tiling.groups); }
  __device__ uint32_t weights(int group) const {
    return base_ + sizeof(Shared) + index_ * job_.stage_bytes + group * kGroupBytes;
  }

  __device__ void advance() {
    if (++index_ < job_.stages) return;
    index_ = 0;
    lap_parity_ ^= 1;
  }

 private:
  __device__ Barrier barrier(int kind) const {
    constexpr uint32_t kOffset = offsetof(Shared, barriers);
    return {base_ + kOffset + (kind * kMaxStages + index_) * Barrier::kBytes};
  }

  const Job& job_;
  uint32_t base_ = shared_address(&aligned_shared<Shared>());
  int index_;
  uint32_t lap_parity_ = 0;
};

class Loader {
 public:
  __device__ explicit Loader(const Job& job)
      : job_(job),
        weight_policy_(cache_policy(job.args.rows <= job.tiling.tokens * job.args.stacked)) {}

  template <typename Tasks>
  __device__ void run(const Tasks& schedule) const {
    warm(job_.in);
    int started = start_early(schedule.first());
    await_previous();
    Stage stage(job_);
    schedule.each([&](const Task& task) {
#pragma unroll 1
      for (int input = task.first_input; input < task.end_input; input += kStepColumns) {
        if (--started < 0) {
          stage.emptied().await(stage.lap_parity() ^ 1);  // On the first lap, this does not wait.
          load_weights(task, input, stage);
        }
        Box{&job_.in, input, task.input_token}.copy(stage.tokens(), stage.filled());
        stage.advance();
      }
    });
  }

 private:
  // The first weights are on their way while the kernel before this one still runs.
  __device__ int start_early(const Task& task) const {
    const int steps = min(job_.stages, ceil_div(task.end_input - task.first_input, kStepColumns));
#pragma unroll 1
    for (int i = 0; i < steps; ++i)
      load_weights(task, task.first_input + i * kStepColumns, Stage(job_, i));
    return steps;
  }

  __device__ void load_weights(const Task& task, int input, const Stage& stage) const {
    stage.filled().arrive_expecting(job_.stage_bytes);
    Box box{&job_.weight, input, task.first_weight + task.output};
    box.copy(stage.weights(0), stage.filled(), weight_policy_);
    box.row += group_outputs(job_.args);
    if (job_.tiling.groups > 1) box.copy(stage.weights(1), stage.filled(), weight_policy_);
  }

  const Job& job_;
  uint64_t weight_policy_;
};

template <typename T, int kTokens, typename Tasks>
__device__ void multiply(const Job& job, const Tasks& schedule, int group) {
  await_previous();
  const bool tells = lane_index() == 0;
  Stage stage(job);
  schedule.each([&](const Task& task) {
    float sums[kTokens / 2] = {};
    pin(sums);
    Barrier in_use{};
#pragma unroll 1
    for (int input = task.first_input; input < task.end_input; input += kStepColumns) {
      const Operand weights(stage.weights(group));
      const Operand tokens(stage.tokens());
      stage.filled().await(stage.lap_parity());
      begin_products();
#pragma unroll
      for (int column = 0; column < kStepColumns; column += 16) {
        start_product<T>(sums, weights.at(column), tokens.at(column));
      }
      commit_products();
      await_products<1>();
      if (tells && input > task.first_input) in_use.arrive();
      in_use = stage.emptied();
      stage.advance();
    }
    await_products<0>();
    pin(sums);
    if (tells) in_use.arrive();
    write_tile<T>(job.args, task, group, sums, aligned_shared<Shared>().turning[group]);
  });
}

template <typename T, int kTokens, typename Tasks>
__global__ __launch_bounds__(kMaxGroups* kWarpgroup + kWarp,
                             1) void tiled_kernel(const __grid_constant__ Job job,
                                                  const __grid_constant__ Tasks schedule) {
  if (schedule.is_known_early()) release_next();
  if (threadIdx.x < job.stages) {
    warm(job.weight);
    const Stage stage(job, threadIdx.x);
    stage.filled().init(1);
    stage.emptied().init(job.tiling.groups * kWarpgroup / kWarp);
    publish_barriers();
  }
  __syncthreads();
  // The next kernel is held back as well, so that it may read the tasks as soon as it starts.
  if (!schedule.is_known_early()) {
    await_previous();
    release_next();
  }

  const int group = warpgroup_index();
  if (group < job.tiling.groups) {
    multiply<T, kTokens>(job, schedule, group);
  } else if (is_elected()) {
    Loader(job).run(schedule);
  }
}

// `tiling.tokens` is one of kTokens.
template <int... kTokens, typename Tasks>
void run(const Queue& queue, const LinearArgs& args, int input_rows, const Tiling& tiling,
         const Tasks& schedule, int blocks) {
  // With a little room left, the small kernel after this one starts beside it.
  constexpr size_t kSpareBytes = 4096;
  const int stage_bytes = tiling.groups * kGroupBytes + tiling.tokens * kRowBytes;
  const int stages = std::min<int>(
      kMaxStages, (queue.gpu.shared_bytes - kSpareBytes - sizeof(Shared)) / stage_bytes);
  const int columns = pitch_of(args.inputs);
  const int layers = args.epilogue.gated ? 2 : 1;
  const Job job{
      .weight = map_tensor(args.weight, {columns, args.layer_rows(), layers},
                           {kStepColumns, group_outputs(args), layers}),
      .in = map_tensor(args.in, {columns, input_rows, 1}, {kStepColumns, tiling.tokens, 1}),
      .args = args,
      .tiling = tiling,
      .stages = stages,
      .stage_bytes = stage_bytes};

  const Grid grid{.blocks = dim3(blocks),
                  .threads = dim3(tiling.groups * kWarpgroup + kWarp),
                  .shared_bytes = sizeof(Shared) + stages * stage_bytes};
  with_type(queue, [&]<typename T>() {
    ((tiling.tokens == kTokens ? launch<tiled_kernel<T, kTokens, Tasks>>(queue, grid, job, schedule)
                               : void()),
     ...);
  });
}

}  // namespace quire::cuda::tiled
