#include <cuda_fp8.h>

#include "backends/cuda/kernels/inputs.h"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;

template <typename T>
__device__ void round_row(const T* row, int pitch, float* of_warps, uint8_t* out,
                          float* token_scale) {
  float largest = 0x1p-100F;
  for (int column = threadIdx.x * kPack; column < pitch; column += kThreads * kPack) {
    for (const float x : load_floats(row + column).at) largest = fmaxf(largest, fabsf(x));
  }
  largest = warp_max(largest);
  if (lane_index() == 0) of_warps[warp_index()] = largest;
  __syncthreads();
  const float scale = warp_max<kWarps>(of_warps[lane_index() % kWarps]) / largest_of(Fp8::e4m3);
  if (threadIdx.x == 0) *token_scale = scale;
  const float inverse = 1 / scale;
  for (int column = threadIdx.x * 2 * kPack; column < pitch; column += kThreads * 2 * kPack) {
    const Pack<float> first = load_floats(row + column);
    const Pack<float> second = load_floats(row + column + kPack);
    Pack<uint16_t> codes;
#pragma unroll
    for (int i = 0; i < kPack; ++i)
      codes.at[i] = __nv_cvt_float2_to_fp8x2({first.at[i] * inverse, second.at[i] * inverse},
                                             __NV_SATFINITE, __NV_E4M3);
    store_pack(reinterpret_cast<uint16_t*>(out + column), codes);
  }
}

// A block takes a row, and keeps it in shared memory.
template <typename T>
__global__ __launch_bounds__(kThreads) void stage_kernel(const __grid_constant__ LinearArgs args,
                                                         void* out, float* token_scales) {
  __shared__ float of_warps[2][kWarps];
  release_next();
  T* row = dynamic_shared<T>();
  const int width = args.inputs;
  const int64_t offset = int64_t{blockIdx.x} * pitch_of(width);
  const auto* scale = static_cast<const T*>(args.norm.scale);
  for (int column = threadIdx.x * kPack; scale != nullptr && column < width;
       column += kThreads * kPack)
    asm volatile("prefetch.global.L1 [%0];" ::"l"(scale + column));
  await_previous();
  for (int column = threadIdx.x * kPack; column < fp8_pitch(width); column += kThreads * kPack)
    copy_async(row + column,
               static_cast<const T*>(args.in) + offset + (column < width ? column : 0),
               column < width);
  commit_copies();
  await_copies();
  if (scale != nullptr) {
    sum_squares<kThreads>(row, width, of_warps[0]);
    __syncthreads();
    scale_row<kThreads>(row, width, of_warps[0], scale, args.norm.epsilon, args.norm.offset, row);
  }
  if (token_scales != nullptr) {
    return round_row(row, fp8_pitch(width), of_warps[1],
                     static_cast<uint8_t*>(out) + int64_t{blockIdx.x} * fp8_pitch(width),
                     token_scales + blockIdx.x);
  }
  __syncthreads();
  for (int column = threadIdx.x; column < pitch_of(width); column += kThreads)
    static_cast<T*>(out)[offset + column] =
        row[column < width ? args.bands.orders[column] : column];
}

}  // namespace

void stage_inputs(const Queue& queue, const LinearArgs& args, void* out, float* token_scales) {
  with_type(queue, [&]<typename T>() {
    launch<stage_kernel<T>>(queue, {dim3(args.rows), kThreads, fp8_pitch(args.inputs) * sizeof(T)},
                            args, out, token_scales);
  });
}

}  // namespace quire::cuda
