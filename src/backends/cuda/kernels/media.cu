#include "backends/cuda/kernels/media.h"
#include "backends/cuda/kernels/packs.cuh"
#include "program/grid_taps.h"

namespace quire::cuda {
namespace {

// Writes the thread's pack of a matrix, element by element.
template <typename T, typename Element>
__device__ void fill_pack(int width, void* out, Element element) {
  if (own_column() >= width) return;
  Pack<float> x;
#pragma unroll
  for (int i = 0; i < kPack; ++i)
    x.at[i] = own_column() + i < width ? element(own_column() + i) : 0;
  store_floats(static_cast<T*>(out) + own_offset(pitch_of(width)), x);
}

template <typename T>
__device__ float element_of(const void* matrix, int width, int64_t row, int column) {
  return static_cast<float>(static_cast<const T*>(matrix)[row * pitch_of(width) + column]);
}

template <typename T>
__global__ void input_kernel(int width, PassArrays pass, const __grid_constant__ op::Input op,
                             void* out) {
  release_next();
  const bool is_leader = pass.patches[blockIdx.x].y == Patch::kLeader;
  const int64_t start = int64_t{blockIdx.x} * width;
  fill_pack<T>(width, out, [&](int column) -> float {
    if (is_leader) return 0;
    if (!op.pixels) return reinterpret_cast<const float*>(pass.inputs)[start + column];
    const int colour = 3 * column / width;
    return (static_cast<float>(pass.inputs[start + column]) - op.pixels->mean[colour]) /
           op.pixels->deviation[colour];
  });
}

template <typename T>
__global__ void embed_grid_kernel(int pitch, PassArrays pass, op::EmbedGrid op, const void* table,
                                  const void* leader, void* out) {
  release_next();
  const Patch patch = pass.patches[blockIdx.x];
  await_previous();
  if (own_column() >= pitch) return;
  Pack<float> x{};
  if (patch.y == Patch::kLeader) accumulate<T>(x, leader, own_column());
  for (const GridTap tap : grid_taps(op, patch)) {
    if (tap.weight != 0) accumulate<T>(x, table, own_offset(pitch, tap.row), tap.weight);
  }
  store_floats(static_cast<T*>(out) + own_offset(pitch), x);
}

template <typename T>
__global__ void unfold_kernel(int width, State state, const void* in, void* out) {
  release_next();
  const bool is_first = state.places[blockIdx.x].position == 0;
  const int channels = width / 3;
  await_previous();
  fill_pack<T>(width, out, [&](int column) -> float {
    const int tap = column % 3;
    if (tap == 0 && is_first) return 0;
    return element_of<T>(in, 2 * channels, blockIdx.x - (tap == 0 ? 1 : 0),
                         column / 3 + (tap == 1 ? 0 : channels));
  });
}

template <typename T>
__global__ void merge_kernel(int width, PassArrays pass, op::Merge op, const void* in, void* out) {
  release_next();
  const int first = pass.sources[blockIdx.x];
  const int in_width = op.averages ? width : width / op.count;
  await_previous();
  fill_pack<T>(width, out, [&](int column) {
    if (!op.averages)
      return element_of<T>(in, in_width, first + column / in_width, column % in_width);
    float sum = 0;
    for (int i = 0; i < op.count; ++i) sum += element_of<T>(in, in_width, first + i, column);
    return sum / static_cast<float>(op.count);
  });
}

template <typename In, typename T>
__global__ void keep_kernel(PassArrays pass, const In* in, FeatureMemory memory) {
  const int row = pass.targets[blockIdx.x];
  await_previous();
  if (own_column() >= memory.width) return;
  int64_t offset = own_offset(memory.width, row);
  if (memory.heads > 0) {
    const int head = own_column() / memory.head_dim;  // Among all the keys and values of the row.
    const int layer = head / (2 * memory.heads);
    const int in_page = 2 * (head % memory.heads) + head / memory.heads % 2;
    const int64_t run = int64_t{row / memory.page_size} * 2 * memory.heads + in_page;
    offset = layer * memory.layer_elements +
             (run * memory.page_size + row % memory.page_size) * memory.head_dim +
             own_column() % memory.head_dim;
  }
  store_pack(static_cast<T*>(memory.data) + offset,
             made_finite<T>(load_floats(in + own_offset(memory.width))));
}

template <typename T>
__global__ void splice_kernel(int width, State state, op::Splice op, FeatureMemory memory,
                              const void* in, void* out) {
  release_next();
  const int feature = state.marks[blockIdx.x].feature;
  await_previous();
  if (own_column() >= width) return;
  Pack<float> x{};
  if (feature == TokenMark::kNoFeature || op.adds) accumulate<T>(x, in, own_offset(width));
  if (feature != TokenMark::kNoFeature)
    accumulate<T>(x, memory.data, own_offset(memory.width, feature) + op.first);
  store_floats(static_cast<T*>(out) + own_offset(width), x);
}

}  // namespace

void read_inputs(const Queue& queue, Extent extent, const PassArrays& pass, const op::Input& op,
                 void* out) {
  with_type(queue, [&]<typename T>() {
    launch<input_kernel<T>>(queue.serial(), grid_over(extent), extent.width, pass, op, out);
  });
}

void embed_grid(const Queue& queue, Extent extent, const PassArrays& pass, const op::EmbedGrid& op,
                const void* table, const void* leader, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<embed_grid_kernel<T>>(queue, grid_over(extent), pitch_of(extent.width), pass, op, table,
                                 leader, out);
  });
}

void unfold(const Queue& queue, Extent extent, const State& state, const void* in, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<unfold_kernel<T>>(queue, grid_over(extent), extent.width, state, in, out);
  });
}

void merge(const Queue& queue, Extent extent, const PassArrays& pass, const op::Merge& op,
           const void* in, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<merge_kernel<T>>(queue, grid_over(extent), extent.width, pass, op, in, out);
  });
}

void keep_features(const Queue& queue, int count, const PassArrays& pass, const void* in, bool wide,
                   const FeatureMemory& memory) {
  with_type(queue, [&]<typename T>() {
    const auto keep = [&]<typename In>() {
      launch<keep_kernel<In, T>>(queue, grid_over({count, memory.width}), pass,
                                 static_cast<const In*>(in), memory);
    };
    wide ? keep.template operator()<float>() : keep.template operator()<T>();
  });
}

void splice(const Queue& queue, Extent extent, const State& state, const op::Splice& op,
            const FeatureMemory& memory, const void* in, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<splice_kernel<T>>(queue, grid_over(extent), extent.width, state, op, memory, in, out);
  });
}

}  // namespace quire::cuda
