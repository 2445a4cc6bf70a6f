#include "backends/cuda/kernels/inputs.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;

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
  if (scale != nullptr) warm_scale<T>(args.norm, width);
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
    return round_row<kThreads>(row, fp8_pitch(width), of_warps[1],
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
