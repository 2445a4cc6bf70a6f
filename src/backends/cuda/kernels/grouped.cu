// On any GPU. A block takes 64 rows of a matrix and up to 64 rows of the input. A warp has 16 of
// the former, which in a gated matrix are 8 gates and their values.

#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/grouped.h"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda {
namespace {

constexpr int kRows = kPlainGroupSize;
constexpr int kThreads = kRows / 16 * kWarp;
constexpr int kColumns = 64;  // At a time.
constexpr int kStages = 3;

template <typename T>
struct Stage {
  T weights[kRows][kColumns + kPack];  // The extra pack puts each row in other banks.
  T tokens[kRows][kColumns + kPack];
};

// Some rows times one matrix.
template <typename T>
struct Share {
  int matrix;
  int rows;
  const T* in;
  int64_t in_pitch;
  T* out;
  int64_t out_pitch;
};

constexpr int block_outputs(const LinearArgs& args) {
  return args.epilogue.gated ? kRows / 2 : kRows;
}

__device__ int output_of(const LinearArgs& args, int row) {
  return blockIdx.y * block_outputs(args) + (args.epilogue.gated ? row / 16 * 8 + row % 8 : row);
}

// The row of the weight and of the bias behind a row of the block.
__device__ int64_t weight_row(const LinearArgs& args, int matrix, int row) {
  const int pitch = pitch_of(args.outputs);
  return matrix * pitch + min(output_of(args, row), pitch - 1) +
         (args.epilogue.gated ? row / 8 % 2 * args.layer_rows() : 0);
}

template <typename T>
__device__ void fetch(const LinearArgs& args, const Share<T>& share, int first, Stage<T>& stage) {
  const int place = threadIdx.x % (kColumns / kPack) * kPack;
  const bool inside = first + place < args.inputs;
  const int column = inside ? first + place : 0;
  const T* weights = static_cast<const T*>(args.weight) + column;
  for (int row = threadIdx.x / (kColumns / kPack); first < args.inputs && row < kRows;
       row += kThreads / (kColumns / kPack)) {
    copy_async(&stage.weights[row][place],
               weights + weight_row(args, share.matrix, row) * pitch_of(args.inputs), inside);
    if (row < share.rows)
      copy_async(&stage.tokens[row][place], share.in + row * share.in_pitch + column, inside);
  }
  commit_copies();
}

template <typename T>
__device__ void finish(const LinearArgs& args, const Share<T>& share,
                       const float (&sums)[kRows / 8][4]) {
  const int row = warp_index() * 16 + lane_index() / 4;
  float biases[2] = {};
  for (int half = 0; half < 2 && args.epilogue.bias != nullptr; ++half) {
    biases[half] =
        static_cast<const T*>(args.epilogue.bias)[weight_row(args, share.matrix, row + 8 * half)];
  }
#pragma unroll
  for (int i = 0; i < kRows / 4; ++i) {
    const int token = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    const auto put = [&](int output, float value) {
      if (token < share.rows && output < pitch_of(args.outputs))
        share.out[token * share.out_pitch + output] = static_cast<T>(value);
    };
    const float first = sums[i / 2][i % 2] + biases[0];
    const float second = sums[i / 2][2 + i % 2] + biases[1];
    if (!args.epilogue.gated) {
      put(output_of(args, row), first);
      put(output_of(args, row + 8), second);
    } else if (token < share.rows) {
      put(output_of(args, row), activated(args.epilogue.activation, first, second));
    }
  }
}

// What lies in the rows past the share's reaches only sums that are dropped.
template <typename T>
__device__ void multiply(const LinearArgs& args, const Share<T>& share) {
  Stage<T>* ring = dynamic_shared<Stage<T>>();
  const int lane = lane_index();
  for (int turn = 0; turn < kStages - 1; ++turn) fetch(args, share, turn * kColumns, ring[turn]);
  float sums[kRows / 8][4] = {};
  for (int turn = 0; turn * kColumns < args.inputs; ++turn) {
    await_copies<kStages - 2>();
    __syncthreads();
    fetch(args, share, (turn + kStages - 1) * kColumns, ring[(turn + kStages - 1) % kStages]);
    const Stage<T>& stage = ring[turn % kStages];
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      const Fragments weights =
          load_fragments(&stage.weights[warp_index() * 16 + lane % 16][column + lane / 16 * 8]);
#pragma unroll
      for (int token = 0; token < kRows; token += 16) {
        if (token >= share.rows) break;
        const Fragments tokens = load_fragments(
            &stage.tokens[token + lane % 8 + lane / 16 * 8][column + lane / 8 % 2 * 8]);
        multiply_add<T>(sums[token / 8], weights, tokens, 0);
        multiply_add<T>(sums[token / 8 + 1], weights, tokens, 1);
      }
    }
  }
  finish(args, share, sums);
}

template <typename T>
__global__ __launch_bounds__(kThreads) void groups_kernel(const __grid_constant__ LinearArgs args,
                                                          Groups groups) {
  await_previous();
  release_next();
  if (blockIdx.x >= *groups.count) return;
  const Group group = groups.list[blockIdx.x];
  const int64_t in_pitch = pitch_of(args.inputs);
  const int64_t out_pitch = pitch_of(args.outputs);
  multiply<T>(
      args, {group.expert, group.end_slot - group.first_slot,
             static_cast<const T*>(args.in) + (groups.one_input ? 0 : group.first_slot) * in_pitch,
             in_pitch, static_cast<T*>(args.out) + group.first_slot * out_pitch, out_pitch});
}

template <typename T>
__global__ __launch_bounds__(kThreads) void heads_kernel(const __grid_constant__ LinearArgs args,
                                                         int kept) {
  release_next();
  const int head = blockIdx.z;
  const T* weights = static_cast<const T*>(args.weight) + weight_row(args, head, 0) * args.inputs;
  const int size = min(kRows, args.outputs - output_of(args, 0)) * args.inputs;
  for (int i = threadIdx.x * kColumns; blockIdx.x == 0 && i < size; i += kThreads * kColumns) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(weights + i));
  }
  await_previous();
  const int first = blockIdx.x * kRows;
  const int rows = min(kRows, args.rows - first);
  const int64_t in_pitch = args.stacked * (kept + args.inputs);
  const int64_t out_pitch = args.stacked * (kept + args.outputs);
  const T* in = static_cast<const T*>(args.in) + first * in_pitch + head * (kept + args.inputs);
  T* out = static_cast<T*>(args.out) + first * out_pitch + head * (kept + args.outputs);
  for (int i = threadIdx.x * kPack; blockIdx.y == 0 && i < rows * kept; i += kThreads * kPack) {
    store_pack(out + i / kept * out_pitch + i % kept,
               load_pack(in + i / kept * in_pitch + i % kept));
  }
  multiply<T>(args, {head, rows, in + kept, in_pitch, out + kept, out_pitch});
}

}  // namespace

void multiply_groups(const Queue& queue, const LinearArgs& args, const Groups& groups) {
  const dim3 blocks(groups.most, ceil_div(args.outputs, block_outputs(args)));
  with_type(queue, [&]<typename T>() {
    launch<groups_kernel<T>>(queue, {blocks, kThreads, kStages * sizeof(Stage<T>)}, args, groups);
  });
}

void multiply_heads(const Queue& queue, const LinearArgs& args, int kept) {
  const dim3 blocks(ceil_div(args.rows, kRows), ceil_div(args.outputs, kRows), args.stacked);
  with_type(queue, [&]<typename T>() {
    launch<heads_kernel<T>>(queue, {blocks, kThreads, kStages * sizeof(Stage<T>)}, args, kept);
  });
}

}  // namespace quire::cuda
