// Quantized products on any GPU. A block takes up to 64 rows of the input, and a band for each
// warp.

#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/grouped.h"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/unpack.cuh"

namespace quire::cuda {
namespace {

constexpr int kTokens = kPlainGroupSize;
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kStages = 3;

template <typename T>
struct Stage {
  std::byte slabs[kWarps][kMostSlabBytes];
  T tokens[kTokens][kSlab + kPack];  // The extra pack puts each row in other banks.
};

// `first` and `second` are the sums of the lane's two rows of its band.
template <typename T>
__device__ __noinline__ void finish(const LinearArgs& args, int matrix, int band, int slot,
                                    float first, float second) {
  const Epilogue& epilogue = args.epilogue;
  const int pitch = pitch_of(args.outputs);
  const auto term = [](const void* terms, int64_t index) {
    return terms != nullptr ? static_cast<float>(static_cast<const T*>(terms)[index]) : 0;
  };
  const auto scaled = [&](float sum, int row) {
    return fmaf(sum, args.bands.factors[matrix * pitch + row],
                term(epilogue.bias, matrix * pitch + row));
  };
#pragma unroll 1
  for (int half = 0; half < (epilogue.gated ? 1 : 2); ++half) {
    const int output = band * args.band_outputs() + 8 * half + lane_index() / 4;
    if (output >= pitch) return;
    const int64_t offset = int64_t{slot} * pitch + output;
    const float x = activated(epilogue.activation, scaled(half == 0 ? first : second, output),
                              epilogue.gated ? scaled(second, output + args.layer_rows()) : 1) +
                    term(epilogue.residual, offset);
    if (epilogue.wide) {
      static_cast<float*>(args.out)[offset] = x;
    } else {
      static_cast<T*>(args.out)[offset] = static_cast<T>(x);
    }
  }
}

// What lies in the rows past the group's reaches only sums that are dropped.
template <typename T>
__global__ __launch_bounds__(kThreads) void bands_kernel(const __grid_constant__ LinearArgs args,
                                                         Groups groups) {
  await_previous();
  release_next();
  if (groups.list != nullptr && blockIdx.x >= *groups.count) return;
  const int start = blockIdx.x * kTokens;
  const Group group = groups.list != nullptr ? groups.list[blockIdx.x]
                                             : Group{0, start, min(start + kTokens, args.rows)};
  const int rows = group.end_slot - group.first_slot;
  const int64_t pitch = pitch_of(args.inputs);
  const T* in = static_cast<const T*>(args.in) + (groups.one_input ? 0 : group.first_slot) * pitch;
  const Bands& bands = args.bands;
  const int band = blockIdx.y * kWarps + warp_index();
  const int stored_band = group.expert * bands.count + min(band, bands.count - 1);

  Stage<T>* ring = dynamic_shared<Stage<T>>();
  const auto fetch = [&](int slab) {
    if (slab < bands.slabs) {
      Stage<T>& stage = ring[slab % kStages];
      copy_slab(stage.slabs[warp_index()],
                static_cast<const std::byte*>(args.weight) + bands.offset(stored_band, slab),
                bands.slab_bytes);
      const int place = threadIdx.x % (kSlab / kPack) * kPack;
      const bool inside = slab * kSlab + place < args.inputs;
      for (int row = threadIdx.x / (kSlab / kPack); row < rows; row += kThreads / (kSlab / kPack))
        copy_async(&stage.tokens[row][place],
                   in + row * pitch + (inside ? slab * kSlab + place : 0), inside);
    }
    commit_copies();
  };
  for (int slab = 0; slab < kStages - 1; ++slab) fetch(slab);

  const int lane = lane_index();
  float sums[kTokens / 8][4] = {};
  for (int slab = 0; slab < bands.slabs; ++slab) {
    await_copies<kStages - 2>();
    __syncthreads();
    fetch(slab + kStages - 1);
    const Stage<T>& stage = ring[slab % kStages];
    Fragments weights[kSlabSteps];
    SlabUnpacker<T>::run(bands, stage.slabs[warp_index()], weights);
#pragma unroll
    for (int token = 0; token < kTokens; token += 16) {
      if (token >= rows) break;
#pragma unroll
      for (int step = 0; step < kSlabSteps; ++step) {
        const Fragments tokens = load_fragments(
            &stage.tokens[token + lane % 8 + lane / 16 * 8][16 * step + lane / 8 % 2 * 8]);
        multiply_both<T>(sums[token / 8], weights[step], tokens);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kTokens / 4; ++i) {
    const int token = i / 2 * 8 + lane % 4 * 2 + i % 2;
    if (token < rows)
      finish<T>(args, group.expert, band, group.first_slot + token, sums[i / 2][i % 2],
                sums[i / 2][2 + i % 2]);
  }
}

__global__ void reorder_kernel(const __grid_constant__ LinearArgs args, Groups groups,
                               uint16_t* out) {
  await_previous();
  release_next();
  if (blockIdx.x >= *groups.count) return;
  const Group group = groups.list[blockIdx.x];
  const int64_t pitch = pitch_of(args.inputs);
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= pitch) return;
  const int input =
      column < args.inputs ? args.bands.orders[group.expert * args.inputs + column] : column;
  for (int slot = group.first_slot; slot < group.end_slot; ++slot)
    out[slot * pitch + column] =
        static_cast<const uint16_t*>(args.in)[(groups.one_input ? 0 : slot) * pitch + input];
}

}  // namespace

void multiply_bands(const Queue& queue, const LinearArgs& args, const Groups& groups) {
  const dim3 blocks(groups.list != nullptr ? groups.most : ceil_div(args.rows, kTokens),
                    ceil_div(args.bands.count, kWarps));
  with_type(queue, [&]<typename T>() {
    launch<bands_kernel<T>>(queue, {blocks, kThreads, kStages * sizeof(Stage<T>)}, args, groups);
  });
}

void reorder_slots(const Queue& queue, const LinearArgs& args, const Groups& groups, void* out) {
  launch<reorder_kernel>(queue, {dim3(groups.most, ceil_div(args.inputs, kThreads)), kThreads},
                         args, groups, static_cast<uint16_t*>(out));
}

}  // namespace quire::cuda
