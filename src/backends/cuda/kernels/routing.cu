#include <algorithm>

#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/inputs.cuh"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/routing.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;

// A merit is kept as a key that orders as it does. 0 stands for one that cannot be chosen.
__device__ uint32_t key_of(float merit) {
  const uint32_t bits = __float_as_uint(merit);
  return max(1U, bits >> 31 != 0 ? ~bits : bits | 1U << 31);
}

__device__ float merit_of(uint32_t key) {
  return __uint_as_float(key >> 31 != 0 ? key ^ 1U << 31 : ~key);
}

// By one warp: the index of the first of the largest keys, which then cannot be taken again.
__device__ int take_best(uint32_t* keys, int count) {
  uint32_t best = 0;
  int index = 0;
  for (int i = lane_index(); i < count; i += kWarp) {
    if (keys[i] > best) {
      best = keys[i];
      index = i;
    }
  }
  index = __reduce_min_sync(kAllLanes, best == __reduce_max_sync(kAllLanes, best) ? index : count);
  if (lane_index() == index % kWarp) keys[index] = 0;
  __syncwarp();
  return index;
}

// One warp's choice for one token.
class Chooser {
 public:
  __device__ explicit Chooser(const RoutingArgs& args)
      : args_(args),
        scores_(dynamic_shared<float>()),
        keys_(reinterpret_cast<uint32_t*>(scores_ + args.routed)),
        spare_(keys_ + args.routed) {}

  static size_t shared_bytes(const RoutingArgs& args) { return 3 * sizeof(float) * args.routed; }

  __device__ void run(int token, const Groups& groups) const {
    score(args_.logits + int64_t{token} * pitch_of(args_.routed));
    if (args_.groups > 1) keep_best_groups();
    float sum = 1e-20F;
    for (int i = 0; i < args_.chosen; ++i) {
      const int expert = take_best(keys_, args_.routed);
      if (lane_index() == i % kWarp) spare_[i] = expert;
      sum += scores_[expert];
    }
    int kept = 0;
    for (int first = 0; first < args_.chosen; first += kWarp) {
      const int i = first + lane_index();
      const int routed = i < args_.chosen ? static_cast<int>(spare_[i]) : -1;
      const int expert = routed - args_.first;
      const bool is_own = expert >= 0 && expert < args_.experts;
      const unsigned own_lanes = __ballot_sync(kAllLanes, is_own);
      const int place = kept + __popc(own_lanes & ((1U << lane_index()) - 1));
      kept += __popc(own_lanes);
      if (i >= args_.chosen) continue;
      Choice choice{Choice::kElsewhere};
      if (is_own) {
        float share = scores_[routed] * args_.scale / (args_.renormalizes ? sum : 1);
        if (args_.expert_scales != nullptr) share *= args_.expert_scales[routed];
        choice = {expert, groups.one_input ? place : atomicAdd(args_.loads + expert, 1), share};
        if (groups.one_input) groups.list[place] = {expert, place, place + 1};
      }
      args_.choices[token * args_.chosen + i] = choice;
    }
    if (groups.one_input && lane_index() == 0) *groups.count = *args_.used = kept;
  }

 private:
  __device__ void score(const float* logits) const {
    const auto each_expert = [&](auto visit) {
#pragma unroll 4
      for (int i = lane_index(); i < args_.routed; i += kWarp) visit(i, scores_[i]);
    };
    float top = -INFINITY;
    each_expert([&](int i, float& score) { top = fmaxf(top, score = logits[i]); });
    top = warp_max(top);
    float total = 0;
    each_expert([&](int, float& score) {
      total += score = args_.sigmoid ? sigmoid(score) : __expf(score - top);
    });
    const float factor = args_.sigmoid ? 1 : 1 / warp_sum(total);
    each_expert([&](int i, float& score) {
      score *= factor;
      keys_[i] = key_of(score + (args_.choice_bias != nullptr ? args_.choice_bias[i] : 0));
    });
    __syncwarp();
  }

  __device__ void keep_best_groups() const {
    const int size = args_.routed / args_.groups;
    for (int group = lane_index(); group < args_.groups; group += kWarp) {
      uint32_t first = 0;
      uint32_t second = 0;
      for (int i = group * size; i < (group + 1) * size; ++i) {
        second = max(second, min(first, keys_[i]));
        first = max(first, keys_[i]);
      }
      spare_[group] = key_of(merit_of(first) + (args_.group_votes > 1 ? merit_of(second) : 0));
    }
    __syncwarp();
    for (int i = 0; i < args_.chosen_groups; ++i) take_best(spare_, args_.groups);
    for (int i = lane_index(); i < args_.routed; i += kWarp) {
      if (spare_[i / size] != 0) keys_[i] = 0;
    }
    __syncwarp();
  }

  const RoutingArgs& args_;
  float* scores_;
  uint32_t* keys_;
  uint32_t* spare_;  // The keys of the groups, and then the chosen experts.
};

// A token's norm and rounding have a block of their own, beside the one that chooses.
template <typename T>
__global__ void route_kernel(int width, const __grid_constant__ RoutingArgs args, Groups groups,
                             const void* in, NextInputs next) {
  __shared__ float of_warps[2][kThreads / kWarp];
  release_next();
  if (blockIdx.y == 0 && warp_index() > 0) return;
  await_previous();
  if (blockIdx.y == 0) return Chooser(args).run(blockIdx.x, groups);
  const NormArgs norm = next.norm;
  if (next.rounding.is_on()) {
    const T* row = stage_row<kThreads, T>(in, width, norm, of_warps[0]);
    return round_row<kThreads>(row, fp8_pitch(width), of_warps[1], next.rounding, next.rows);
  }
  const int64_t offset = int64_t{blockIdx.x} * pitch_of(width);
  const T* row = static_cast<const T*>(in) + offset;
  sum_squares<kThreads>(row, width, of_warps[0]);
  __syncthreads();
  scale_row<kThreads>(row, width, of_warps[0], static_cast<const T*>(norm.scale), norm.epsilon,
                      norm.offset, static_cast<T*>(next.rows) + offset);
}

// The sum over the lanes before this one. `total` gains that over all.
__device__ int sum_before(int value, int& total) {
  int sum = value;
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int other = __shfl_up_sync(kAllLanes, sum, distance);
    if (lane_index() >= distance) sum += other;
  }
  const int before = total + sum - value;
  total += __shfl_sync(kAllLanes, sum, kWarp - 1);
  return before;
}

// By one warp.
__device__ void list_groups(const RoutingArgs& args, const Groups& groups) {
  int slots = 0;
  int count = 0;
  int used = 0;
  for (int first = 0; first < args.experts; first += kWarp) {
    const int expert = first + lane_index();
    const int load = expert < args.experts ? args.loads[expert] : 0;
    const int slot = sum_before(load, slots);
    Group* next = groups.list + sum_before(ceil_div(load, groups.size), count);
    for (int i = 0; i < load; i += groups.size)
      *next++ = {expert, slot + i, slot + min(i + groups.size, load)};
    used += load > 0 ? 1 : 0;
  }
  used = warp_sum(used);
  if (lane_index() > 0) return;
  *groups.count = count;
  *args.used = used;
}

// A warp takes a choice. The first block lists the groups instead.
__global__ void sort_kernel(Extent extent, RoutingArgs args, Groups groups, const uint16_t* in,
                            uint16_t* sorted, const float* token_scales, float* slot_scales) {
  release_next();
  await_previous();
  if (blockIdx.x == 0) return warp_index() == 0 ? list_groups(args, groups) : void();
  const int index = (blockIdx.x - 1) * (kThreads / kWarp) + warp_index();
  if (index >= extent.rows * args.chosen) return;
  const Choice choice = args.choices[index];
  if (choice.expert == Choice::kElsewhere) return;
  int before = 0;
  for (int expert = lane_index(); expert < choice.expert; expert += kWarp)
    before += args.loads[expert];
  const int slot = warp_sum(before) + choice.slot;
  if (lane_index() == 0) args.choices[index].slot = slot;
  if (lane_index() == 0 && token_scales != nullptr)
    slot_scales[slot] = token_scales[index / args.chosen];
  const int64_t pitch = pitch_of(extent.width);
  const uint16_t* row = in + index / args.chosen * pitch;
  constexpr int kAtOnce = 4;
  for (int first = lane_index() * kPack; first < pitch; first += kAtOnce * kWarp * kPack) {
    Pack<uint16_t> packs[kAtOnce];
#pragma unroll
    for (int i = 0, column = first; i < kAtOnce; ++i, column += kWarp * kPack) {
      if (column < pitch) packs[i] = load_pack(row + column);
    }
#pragma unroll
    for (int i = 0, column = first; i < kAtOnce; ++i, column += kWarp * kPack) {
      if (column < pitch) store_pack(sorted + slot * pitch + column, packs[i]);
    }
  }
}

template <typename T>
__global__ void combine_kernel(int pitch, RoutingArgs args, const void* slots, const void* residual,
                               void* out) {
  release_next();
  await_previous();
  for (int i = threadIdx.x; blockIdx.x + blockIdx.y == 0 && i < args.experts; i += kPackThreads)
    args.loads[i] = 0;
  if (own_column() >= pitch) return;
  const Choice* choices = args.choices + blockIdx.x * args.chosen;
  Pack<float> sums{};
  accumulate<T>(sums, residual, own_offset(pitch));
  constexpr int kAtOnce = 8;
  for (int first = 0; first < args.chosen; first += kAtOnce) {
    Choice own[kAtOnce];
    Pack<T> terms[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) own[i] = choices[min(first + i, args.chosen - 1)];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      terms[i] = load_pack(static_cast<const T*>(slots) + own_offset(pitch, own[i].slot));
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i >= args.chosen) break;
      if (own[i].expert == Choice::kElsewhere) continue;
#pragma unroll
      for (int j = 0; j < kPack; ++j)
        sums.at[j] = fmaf(own[i].share, static_cast<float>(terms[i].at[j]), sums.at[j]);
    }
  }
  store_floats(static_cast<T*>(out) + own_offset(pitch), sums);
}

}  // namespace

void route(const Queue& queue, Extent extent, const RoutingArgs& args, const Groups& groups,
           const void* in, NextInputs next) {
  const size_t row_bytes = next.rounding.is_on() ? staged_bytes(extent.width) : 0;
  const Grid grid{dim3(extent.rows, next.changes_rows() ? 2 : 1), kThreads,
                  std::max(Chooser::shared_bytes(args), row_bytes)};
  with_type(queue, [&]<typename T>() {
    launch<route_kernel<T>>(queue, grid, extent.width, args, groups, in, next);
  });
}

void sort_slots(const Queue& queue, Extent extent, const RoutingArgs& args, const Groups& groups,
                const void* in, Rounding rounding, void* sorted, float* slot_scales) {
  const dim3 blocks(1 + ceil_div(extent.rows * args.chosen, kThreads / kWarp));
  if (rounding.is_on()) extent.width = fp8_pitch(extent.width) / 2;
  launch<sort_kernel>(queue, {blocks, kThreads}, extent, args, groups,
                      static_cast<const uint16_t*>(in), static_cast<uint16_t*>(sorted),
                      rounding.token_scales, slot_scales);
}

void combine(const Queue& queue, Extent extent, const RoutingArgs& args, const void* slots,
             const void* residual, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<combine_kernel<T>>(queue, grid_over(extent), pitch_of(extent.width), args, slots,
                              residual, out);
  });
}

}  // namespace quire::cuda
