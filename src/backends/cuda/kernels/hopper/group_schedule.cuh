#pragma once

#include "backends/cuda/kernels/grouped.h"
#include "backends/cuda/kernels/hopper/tiled_product.cuh"

namespace quire::cuda {

// A task for each group and tile of its expert's weights.
class GroupSchedule {
 public:
  GroupSchedule(const LinearArgs& args, const Tiling& tiling, const Groups& groups)
      : groups_(groups),
        inputs_(args.inputs),
        block_outputs_(tiling.groups * group_outputs(args)),
        tiles_(tiling.weight_tiles(args)),
        by_tiles_(tiles_) {}

  constexpr bool is_known_early() const { return groups_.known_early; }

  template <typename Visit>
  __device__ void each(Visit visit) const {
    const int count = tasks();
#pragma unroll 1
    for (int i = blockIdx.x; i < count; i += gridDim.x) visit(task(i));
  }

  // It has no inputs if the block has no task.
  __device__ Task first() const {
    Task first = task(blockIdx.x);
    if (blockIdx.x >= tasks()) first.end_input = 0;
    return first;
  }

 private:
  __device__ int tasks() const { return __ldcg(groups_.count) * tiles_; }

  __device__ Task task(int index) const {
    const int4 words =
        __ldcg(reinterpret_cast<const int4*>(groups_.list + by_tiles_.quotient(index)));
    const Group group{words.x, words.y, words.z, words.w};
    return {.output = by_tiles_.remainder(index) * block_outputs_,
            .token = group.first_slot,
            .end_input = inputs_,
            .end_token = group.end_slot,
            .input_token = groups_.one_input ? 0 : group.first_slot,
            .matrix = group.expert};
  }

  Groups groups_;
  int inputs_;
  int block_outputs_;
  int tiles_;
  Divisor by_tiles_;
};

template <typename Product, int... kTokens>
void run_groups(const Queue& queue, const LinearArgs& args, const Groups& groups) {
  Tiling tiling{groups.size, kMaxGroups};
  if (groups.most * tiling.weight_tiles(args) < 2 * queue.gpu.multiprocessors) tiling.groups = 1;
  const int tasks = groups.most * tiling.weight_tiles(args);
  const int blocks = groups.most == args.rows ? queue.gpu.blocks_for(tasks)
                                              : std::min(tasks, queue.gpu.multiprocessors);
  tiled::run<Product, kTokens...>(queue, args, groups.one_input ? 1 : args.rows, tiling,
                                  GroupSchedule(args, tiling, groups), blocks);
}

}  // namespace quire::cuda
