#include "backends/cuda/kernels/inputs.cuh"

namespace quire::cuda {
namespace {

// A block takes a row.
template <typename T, int kThreads>
__global__ __launch_bounds__(kThreads) void stage_kernel(const __grid_constant__ LinearArgs args,
                                                         Rounding rounding, void* out) {
  __shared__ float of_warps[2][kThreads / kWarp];
  release_next();
  const int width = args.inputs;
  if (args.norm.scale != nullptr) warm_scale<T>(args.norm, width);
  await_previous();
  const T* row = stage_row<kThreads, T>(args.in, width, args.norm, of_warps[0]);
  if (rounding.is_on())
    return round_row<kThreads>(row, fp8_pitch(width), of_warps[1], rounding, out);
  __syncthreads();
  T* ordered = static_cast<T*>(out) + int64_t{blockIdx.x} * pitch_of(width);
  for (int column = threadIdx.x; column < pitch_of(width); column += kThreads)
    ordered[column] = row[column < width ? args.bands.orders[column] : column];
}

}  // namespace

void stage_inputs(const Queue& queue, const LinearArgs& args, Rounding rounding, void* out) {
  // Experts have many short rows, and more small blocks fit. With a norm, the size of a block
  // would change the order of a sum, and so make a row's result depend on the batch.
  const bool is_small = args.norm.scale == nullptr && args.inputs <= 2048 &&
                        args.rows > 8 * queue.gpu.multiprocessors;
  const Grid grid{dim3(args.rows), dim3(is_small ? 64 : 256), staged_bytes(args.inputs)};
  with_type(queue, [&]<typename T>() {
    if (is_small) return launch<stage_kernel<T, 64>>(queue, grid, args, rounding, out);
    launch<stage_kernel<T, 256>>(queue, grid, args, rounding, out);
  });
}

}  // namespace quire::cuda
