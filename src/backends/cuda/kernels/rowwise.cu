#include <algorithm>

#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/inputs.cuh"
#include "backends/cuda/kernels/packs.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRowThreads = 512;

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
                      norm.offset, static_cast<T*>(out) + offset);
}

// Over a row of the block's threads. A block has several rows only if each is a warp.
__device__ float block_sum(float value, float* partial_sums) {
  value = warp_sum(value);
  if (blockDim.x == kWarp) return value;
  if (lane_index() == 0) partial_sums[warp_index()] = value;
  __syncthreads();
  return warp_sum(lane_index() < blockDim.x / kWarp ? partial_sums[lane_index()] : 0);
}

// A row of threads takes one group of a row.
template <typename T>
__global__ void normalize_kernel(int width, NormalizeArgs args) {
  __shared__ float partial_sums[2][kThreads / kWarp];
  release_next();
  const int size = width / args.groups;
  const int group = blockIdx.y * blockDim.y + threadIdx.y;
  if (group >= args.groups) return;
  const int first_weight = args.shares_scale ? 0 : group * size;
  for (const void* weights : {args.norm.scale, args.bias}) {
    if (weights != nullptr) warm_scale<T>({static_cast<const T*>(weights) + first_weight}, size);
  }
  await_previous();
  const int64_t offset = int64_t{blockIdx.x} * pitch_of(width) + group * size;
  const auto each_pack = [&](auto visit) {
    for (int column = threadIdx.x * kPack; column < size; column += blockDim.x * kPack) {
      visit(column, load_floats(static_cast<const T*>(args.in) + offset + column));
    }
  };
  const auto mean_of = [&](int turn, auto term) {
    float sum = 0;
    each_pack([&](int column, const Pack<float>& x) {
#pragma unroll
      for (int i = 0; i < kPack; ++i) sum += column + i < size ? term(x.at[i]) : 0;
    });
    return block_sum(sum, partial_sums[turn]) / size;
  };
  const float mean = args.centres ? mean_of(0, [](float x) { return x; }) : 0;
  const float factor =
      rsqrtf(mean_of(1, [&](float x) { return (x - mean) * (x - mean); }) + args.norm.epsilon);
  each_pack([&](int column, Pack<float> x) {
    const int in_weights = first_weight + column;
    Pack<float> scales{};
    accumulate<T>(scales, args.norm.scale, in_weights);
    const float extra = args.norm.scale != nullptr ? args.norm.offset : 1;
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      x.at[i] = column + i < size ? (x.at[i] - mean) * factor * (scales.at[i] + extra) : 0;
    }
    accumulate<T>(x, args.bias, in_weights);
    accumulate<T>(x, args.residual, offset + column);
    store_floats(static_cast<T*>(args.out) + offset + column, x);
  });
}

template <typename T>
__global__ void activate_kernel(int width, const void* in, int in_width, Activation activation,
                                const void* value, void* out) {
  release_next();
  await_previous();
  if (own_column() >= width) return;
  const int64_t offset = own_offset(pitch_of(width));
  const bool is_single = in_width < width;
  const Pack<float> x =
      load_floats(static_cast<const T*>(in) + (is_single ? blockIdx.x * kPack : offset));
  Pack<float> y{};
  accumulate<T>(y, value, offset);
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    const float gate = is_single ? x.at[0] : x.at[i];
    y.at[i] =
        own_column() + i < width ? activated(activation, gate, value != nullptr ? y.at[i] : 1) : 0;
  }
  store_floats(static_cast<T*>(out) + offset, y);
}

// The bias, and then the activation of a product that is not gated.
template <typename T>
__device__ void apply(const Epilogue& epilogue, int column, Pack<float>& x) {
  accumulate<T>(x, epilogue.bias, column);
  if (epilogue.activation.is_identity()) return;
#pragma unroll
  for (float& value : x.at) value = activated(epilogue.activation, value);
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
    for (int i = 0; i < kPack; ++i) x.at[i] = activated(epilogue.activation, x.at[i], values.at[i]);
  } else {
    apply<T>(epilogue, own_column(), x);
  }
  accumulate<T>(x, epilogue.residual, own_offset(pitch));
  store_floats(static_cast<Result*>(out) + own_offset(pitch), x);
}

// A block takes a row, so that it can also normalize it.
template <typename T>
__global__ __launch_bounds__(kRowThreads, 2) void splits_kernel(int width, Splits splits,
                                                                Epilogue epilogue, void* out,
                                                                NextInputs next) {
  __shared__ float of_warps[2][kRowThreads / kWarp];
  const NormArgs norm = next.norm;
  release_next();
  if (norm.scale != nullptr) warm_scale<T>(norm, width);
  await_previous();
  const int64_t offset = int64_t{blockIdx.x} * pitch_of(width);
  const int64_t split_size = int64_t{gridDim.x} * pitch_of(width);
  T* row = static_cast<T*>(out) + offset;
  for (int column = threadIdx.x * kPack; column < width; column += kRowThreads * kPack) {
    constexpr int kAtOnce = 4;
    Pack<float> x{};
    Pack<float> residual{};
    accumulate<T>(residual, epilogue.residual, offset + column);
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
    apply<T>(epilogue, column, x);
#pragma unroll
    for (int i = 0; i < kPack; ++i) x.at[i] += residual.at[i];
    store_floats(row + column, x);
  }
  if (norm.scale == nullptr) return;
  sum_squares<kRowThreads>(row, width, of_warps[0]);
  __syncthreads();
  const bool rounds = next.rounding.is_on();
  T* normed = rounds ? dynamic_shared<T>() : static_cast<T*>(next.rows) + offset;
  scale_row<kRowThreads>(row, width, of_warps[0], static_cast<const T*>(norm.scale), norm.epsilon,
                         norm.offset, normed);
  if (!rounds) return;
  const int pitch = fp8_pitch(width);
  if (pitch > pitch_of(width) && threadIdx.x == pitch_of(width) / kPack % kRowThreads)
    store_pack(normed + pitch_of(width), Pack<T>{});
  round_row<kRowThreads>(normed, pitch, of_warps[1], next.rounding, next.rows);
}

}  // namespace

void rms_norm(const Queue& queue, Extent extent, const void* in, NormArgs norm, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<rms_norm_kernel<T>>(queue, {dim3(extent.rows), kThreads}, extent.width, in, norm, out);
  });
}

void normalize(const Queue& queue, Extent extent, const NormalizeArgs& args) {
  const int packs = ceil_div(extent.width / args.groups, kPack);
  const bool has_many = extent.rows * args.groups > 8 * queue.gpu.multiprocessors;
  const int threads = packs <= 4 * kWarp ? kWarp : std::min(round_up(packs, kWarp), kThreads);
  const int together = threads == kWarp && has_many ? std::min(args.groups, kThreads / kWarp) : 1;
  const Grid grid{dim3(extent.rows, ceil_div(args.groups, together)), dim3(threads, together)};
  with_type(queue,
            [&]<typename T>() { launch<normalize_kernel<T>>(queue, grid, extent.width, args); });
}

void activate(const Queue& queue, Extent extent, const void* in, int in_width,
              Activation activation, const void* value, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<activate_kernel<T>>(queue, grid_over(extent), extent.width, in, in_width, activation,
                               value, out);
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
                   void* out, NextInputs next) {
  with_type(queue, [&]<typename T>() {
    const size_t bytes = next.rounding.is_on() ? staged_bytes(extent.width) : 0;
    launch<splits_kernel<T>>(queue, {dim3(extent.rows), kRowThreads, bytes}, extent.width, splits,
                             epilogue, out, next);
  });
}

}  // namespace quire::cuda
