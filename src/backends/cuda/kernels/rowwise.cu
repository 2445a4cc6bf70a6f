#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/numeric.cuh"
#include "backends/cuda/kernels/rowwise.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRowThreads = 512;

// A thread for each pack.
Grid grid_over(Extent extent) {
  return {dim3(extent.rows, ceil_div(extent.width, kThreads * kPack)), kThreads};
}

__device__ int own_column() { return (blockIdx.y * kThreads + threadIdx.x) * kPack; }
__device__ int64_t own_offset(int pitch) { return int64_t{blockIdx.x} * pitch + own_column(); }

__device__ void copy_row(const void* matrix, int64_t row, int pitch, void* out) {
  if (own_column() >= pitch) return;
  store_pack(static_cast<uint16_t*>(out) + own_offset(pitch),
             load_pack(static_cast<const uint16_t*>(matrix) + row * pitch + own_column()));
}

template <typename T>
__device__ void accumulate(Pack<float>& sums, const void* terms, int64_t offset) {
  if (terms == nullptr) return;
  const Pack<float> more = load_floats(static_cast<const T*>(terms) + offset);
#pragma unroll
  for (int i = 0; i < kPack; ++i) sums.at[i] += more.at[i];
}

template <typename T>
__device__ void warm_scale(NormArgs norm, int width) {
  for (int column = threadIdx.x * kPack; column < width; column += blockDim.x * kPack) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(static_cast<const T*>(norm.scale) + column));
  }
}

__global__ void embed_kernel(int pitch, State state, const void* table, void* out) {
  release_next();
  const TokenPlace place = state.places[blockIdx.x];
  const int token = place.row == kNoRow ? 0 : raw(state.rows.tokens_of(place.row)[place.position]);
  copy_row(table, token, pitch, out);
}

__global__ void select_kernel(int pitch, const OutputTask* tasks, const void* in, void* out) {
  release_next();
  const int token = tasks[blockIdx.x].token;
  await_previous();
  copy_row(in, token, pitch, out);
}

template <typename T>
__global__ void rms_norm_kernel(int width, const void* in, NormArgs norm, void* out) {
  __shared__ float partial_sums[kThreads / kWarp];
  release_next();
  warm_scale<T>(norm, width);
  await_previous();
  const int64_t offset = int64_t{blockIdx.x} * pitch_of(width);
  const T* row = static_cast<const T*>(in) + offset;
  sum_squares<kThreads>(row, width, partial_sums);
  __syncthreads();
  scale_row<kThreads>(row, width, partial_sums, static_cast<const T*>(norm.scale), norm.epsilon,
                      static_cast<T*>(out) + offset);
}

template <typename T>
__global__ void add_kernel(int pitch, const void* left, const void* right, void* out) {
  release_next();
  await_previous();
  if (own_column() >= pitch) return;
  Pack<float> sums = load_floats(static_cast<const T*>(left) + own_offset(pitch));
  accumulate<T>(sums, right, own_offset(pitch));
  store_floats(static_cast<T*>(out) + own_offset(pitch), sums);
}

template <typename T, typename Result>
__global__ void finish_kernel(int pitch, const void* product, Epilogue epilogue, void* out) {
  release_next();
  await_previous();
  if (own_column() >= pitch) return;
  const Result* first =
      static_cast<const Result*>(product) + own_offset(epilogue.gated ? 2 * pitch : pitch);
  Pack<float> x = load_floats(first);
  if (epilogue.gated) {
    Pack<float> values = load_floats(first + pitch);
    accumulate<T>(x, epilogue.bias, own_column());
    accumulate<T>(values, epilogue.bias, pitch + own_column());
#pragma unroll
    for (int i = 0; i < kPack; ++i) x.at[i] = silu(x.at[i]) * values.at[i];
  } else {
    accumulate<T>(x, epilogue.bias, own_column());
  }
  accumulate<T>(x, epilogue.residual, own_offset(pitch));
  store_floats(static_cast<Result*>(out) + own_offset(pitch), x);
}

// A block takes a row, so that it can also normalize it.
template <typename T>
__global__ __launch_bounds__(kRowThreads, 2) void splits_kernel(int width, Splits splits,
                                                                Epilogue epilogue, void* out,
                                                                NormArgs norm, void* normed) {
  __shared__ float partial_sums[kRowThreads / kWarp];
  release_next();
  if (norm.scale != nullptr) warm_scale<T>(norm, width);
  await_previous();
  const int64_t offset = int64_t{blockIdx.x} * pitch_of(width);
  const int64_t split_size = int64_t{gridDim.x} * pitch_of(width);
  T* row = static_cast<T*>(out) + offset;
  for (int column = threadIdx.x * kPack; column < width; column += kRowThreads * kPack) {
    constexpr int kAtOnce = 4;
    Pack<float> x{};
    accumulate<T>(x, epilogue.residual, offset + column);
    for (int first = 0; first < splits.count; first += kAtOnce) {
      Pack<float> terms[kAtOnce] = {};
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i >= splits.count) continue;
        terms[i] = load_pack(splits.products + (first + i) * split_size + offset + column);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce * kPack; ++i) x.at[i % kPack] += terms[i / kPack].at[i % kPack];
    }
    accumulate<T>(x, epilogue.bias, column);
    store_floats(row + column, x);
  }
  if (norm.scale == nullptr) return;
  sum_squares<kRowThreads>(row, width, partial_sums);
  __syncthreads();
  scale_row<kRowThreads>(row, width, partial_sums, static_cast<const T*>(norm.scale), norm.epsilon,
                         static_cast<T*>(normed) + offset);
}

}  // namespace

// A forward pass opens with this serial launch, so all its kernels may read the State at any time.
void embed(const Queue& queue, Extent extent, const State& state, const void* table, void* out) {
  launch<embed_kernel>(queue.serial(), grid_over(extent), pitch_of(extent.width), state, table,
                       out);
}

void select_outputs(const Queue& queue, Extent extent, const State& state, const void* in,
                    void* out) {
  launch<select_kernel>(queue, grid_over(extent), pitch_of(extent.width), state.tasks, in, out);
}

void rms_norm(const Queue& queue, Extent extent, const void* in, NormArgs norm, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<rms_norm_kernel<T>>(queue, {dim3(extent.rows), kThreads}, extent.width, in, norm, out);
  });
}

void add(const Queue& queue, Extent extent, const void* left, const void* right, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<add_kernel<T>>(queue, grid_over(extent), pitch_of(extent.width), left, right, out);
  });
}

void finish_linear(const Queue& queue, Extent extent, const void* product, const Epilogue& epilogue,
                   void* out) {
  const int pitch = pitch_of(extent.width);
  with_type(queue, [&]<typename T>() {
    if (epilogue.wide) {
      launch<finish_kernel<T, float>>(queue, grid_over(extent), pitch, product, epilogue, out);
    } else {
      launch<finish_kernel<T, T>>(queue, grid_over(extent), pitch, product, epilogue, out);
    }
  });
}

void finish_splits(const Queue& queue, Extent extent, Splits splits, const Epilogue& epilogue,
                   void* out, NormArgs norm, void* normed) {
  with_type(queue, [&]<typename T>() {
    launch<splits_kernel<T>>(queue, {dim3(extent.rows), kRowThreads}, extent.width, splits,
                             epilogue, out, norm, normed);
  });
}

}  // namespace quire::cuda
