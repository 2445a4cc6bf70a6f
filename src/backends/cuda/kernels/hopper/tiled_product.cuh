#pragma once

// The product for any number of rows. Weights are the rows of the matrix instruction and tokens its
// columns, so a tile can be as narrow as the batch. In each block one thread keeps a ring in shared
// memory full, and one or two warpgroups multiply what arrives.
//
// A `Product` knows how the weights and the inputs are stored. It has:
//   kQuantized, kInFp8, kStep                  the last in columns
//   describe(job, input_rows)                  fills in the tensor maps and the sizes of a step
//   load_weights(job, task, input, stage, policy), load_tokens(job, task, input, stage)
//   multiply<T>(job, task, group, stage, sums) over all of a task, giving back its stages

#include <algorithm>

#include "backends/cuda/kernels/hopper/tensor_map.h"
#include "backends/cuda/kernels/hopper/tile_writer.cuh"
#include "backends/cuda/kernels/hopper/transfers.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/signals.cuh"

namespace quire::cuda::tiled {

inline constexpr int kMaxStages = 24;
inline constexpr int kRowBytes = kStepColumns * sizeof(uint16_t);

struct Job {
  CUtensorMap weight;  // A gated one has two layers: the gates and their values.
  CUtensorMap in;
  LinearArgs args;
  Tiling tiling;
  int group_bytes;  // Of a group's weights in a step.
  int token_bytes;
  int group_pitch;  // A stage has each group's weights, and then the tokens.
  int stage_pitch;
  int stages;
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
    return base_ + sizeof(Shared) + index_ * job_.stage_pitch + group * job_.group_pitch;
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

template <typename Product>
class Loader {
 public:
  __device__ explicit Loader(const Job& job)
      : job_(job),
        weight_policy_(cache_policy(job.args.rows <= job.tiling.tokens * job.args.stacked)) {}

  template <typename Tasks>
  __device__ void run(const Tasks& schedule) const {
    warm(job_.in);
    int started = start_early(schedule.first());
    await_inputs();
    Stage stage(job_);
    schedule.each([&](const Task& task) {
#pragma unroll 1
      for (int input = task.first_input; input < task.end_input; input += Product::kStep) {
        if (--started < 0) {
          stage.emptied().await(stage.lap_parity() ^ 1);  // On the first lap, this does not wait.
          load_weights(task, input, stage);
        }
        Product::load_tokens(job_, task, input, stage);
        stage.advance();
      }
    });
  }

 private:
  __device__ void await_inputs() const {
    if (job_.args.companion.signal == nullptr) return await_previous();
    await_signal(job_.args.companion.signal);
    asm volatile("fence.proxy.async.global;" ::: "memory");
  }

  // The first weights are on their way while the kernel before this one still runs.
  __device__ int start_early(const Task& task) const {
    const int steps = min(job_.stages, ceil_div(task.end_input - task.first_input, Product::kStep));
#pragma unroll 1
    for (int i = 0; i < steps; ++i)
      load_weights(task, task.first_input + i * Product::kStep, Stage(job_, i));
    return steps;
  }

  __device__ void load_weights(const Task& task, int input, const Stage& stage) const {
    stage.filled().arrive_expecting(job_.tiling.groups * job_.group_bytes + job_.token_bytes);
    Product::load_weights(job_, task, input, stage, weight_policy_);
  }

  const Job& job_;
  uint64_t weight_policy_;
};

template <typename T, int kSums>
__device__ void start_step(float (&sums)[kSums], Operand weights, Operand tokens) {
  begin_products();
#pragma unroll
  for (int column = 0; column < kStepColumns; column += 16) {
    start_product<T>(sums, weights.at(column), tokens.at(column));
  }
  commit_products();
}

// For weights that go from shared memory straight to the tensor cores.
template <typename T, int kStep, int kSums>
__device__ void multiply_in_place(const Task& task, int group, Stage& stage, float (&sums)[kSums]) {
  const bool tells = lane_index() == 0;
  Barrier in_use{};
#pragma unroll 1
  for (int input = task.first_input; input < task.end_input; input += kStep) {
    const Operand weights(stage.weights(group));
    const Operand tokens(stage.tokens());
    stage.filled().await(stage.lap_parity());
    start_step<T>(sums, weights, tokens);
    await_products<1>();
    if (tells && input > task.first_input) in_use.arrive();
    in_use = stage.emptied();
    stage.advance();
  }
  await_products<0>();
  pin(sums);
  if (tells) in_use.arrive();
}

template <typename T, typename Product, int kTokens, typename Tasks>
__device__ void multiply(const Job& job, const Tasks& schedule, int group) {
  const bool has_companion = job.args.companion.signal != nullptr;
  if (!has_companion) await_previous();
  Stage stage(job);
  schedule.each([&](const Task& task) {
    float sums[kTokens / 2] = {};
    pin(sums);
    Product::template multiply<T>(job, task, group, stage, sums);
    if (has_companion) await_previous();
    write_tile<T, Product>(job.args, task, group, sums, aligned_shared<Shared>().turning[group]);
  });
}

template <typename T, typename Product, int kTokens, typename Tasks>
__global__ __launch_bounds__(kMaxGroups* kWarpgroup + kWarp,
                             1) void tiled_kernel(const __grid_constant__ Job job,
                                                  const __grid_constant__ Tasks schedule) {
  if (schedule.is_known_early()) release_next();
  if (threadIdx.x < job.stages) {
    if (!Product::kQuantized) warm(job.weight);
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
    multiply<T, Product, kTokens>(job, schedule, group);
  } else if (is_elected()) {
    Loader<Product>(job).run(schedule);
  }
}

// `tiling.tokens` is one of kTokens.
template <typename Product, int... kTokens, typename Tasks>
void run(const Queue& queue, const LinearArgs& args, int input_rows, const Tiling& tiling,
         const Tasks& schedule, int blocks) {
  // With a little room left, the small kernel after this one starts beside it.
  constexpr size_t kSpareBytes = 4096;
  Job job{.args = args, .tiling = tiling};
  Product::describe(job, input_rows);
  job.group_pitch = round_up(job.group_bytes, alignof(Shared));
  job.stage_pitch = tiling.groups * job.group_pitch + job.token_bytes;
  job.stages = std::min<int>(kMaxStages, (queue.gpu.shared_bytes - kSpareBytes -
                                          args.companion.shared_bytes - sizeof(Shared)) /
                                             job.stage_pitch);

  const Grid grid{.blocks = dim3(blocks),
                  .threads = dim3(tiling.groups * kWarpgroup + kWarp),
                  .shared_bytes = sizeof(Shared) + job.stages * job.stage_pitch};
  with_type(queue, [&]<typename T>() {
    ((tiling.tokens == kTokens
          ? launch<tiled_kernel<T, Product, kTokens, Tasks>>(queue, grid, job, schedule)
          : void()),
     ...);
  });
}

}  // namespace quire::cuda::tiled
