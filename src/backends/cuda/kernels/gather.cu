#include "backends/cuda/kernels/gather.h"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/unpack.cuh"
#include "program/program.h"

namespace quire::cuda {
namespace {

// By whole warps.
__device__ int row_in_table(const Table& table, const Rows& rows, const TokenPlace& place) {
  if (place.row == kNoRow) return 0;
  const TokenId* tokens = rows.tokens_of(place.row);
  const auto count_earlier = [&](TokenId one) {
    int count = 0;
    for (int i = lane_index(); i < place.position; i += kWarp) count += tokens[i] == one;
    return __reduce_add_sync(kAllLanes, count);
  };
  return quire::row_in_table(table.op, table.rows, tokens[place.position + table.op.ahead],
                             place.position, rows.settings[raw(place.row)].second_segment,
                             count_earlier);
}

template <typename T>
__global__ void embed_kernel(int pitch, State state, Table table, void* out) {
  release_next();
  const int row = row_in_table(table, state.rows, state.places[blockIdx.x]);
  if (own_column() >= pitch) return;
  Pack<float> x{};
  accumulate<T>(x, table.data, own_offset(pitch, row), table.op.scale);
  store_floats(static_cast<T*>(out) + own_offset(pitch), x);
}

// A warp unpacks a slab, and keeps one row of it.
template <typename T>
__global__ void embed_bands_kernel(int width, State state, const __grid_constant__ Table table,
                                   void* out) {
  release_next();
  const Bands& bands = table.bands;
  const int row = row_in_table(table, state.rows, state.places[blockIdx.x]);
  __shared__ __align__(16) std::byte slab[kMostSlabBytes];
  copy_slab(slab,
            static_cast<const std::byte*>(table.data) + bands.offset(row / kBandRows, blockIdx.y),
            bands.slab_bytes);
  commit_copies();
  await_copies();
  __syncwarp();
  Fragments weights[kSlabSteps];
  SlabUnpacker<T>::run(bands, slab, weights);
  if (lane_index() / 4 != row % 8) return;
  const float factor = bands.factors[row] * table.op.scale;
  T* own = static_cast<T*>(out) + int64_t{blockIdx.x} * pitch_of(width);
#pragma unroll
  for (int i = 0; i < 4 * kSlabSteps; ++i) {
    const uint32_t* halves = &weights[i / 4].at[i / 2 % 2 * 2];
    const uint32_t pair = row % kBandRows < 8 ? halves[0] : halves[1];
    const int column = blockIdx.y * kSlab + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    const float x = factor * static_cast<float>(reinterpret_cast<const T*>(&pair)[i % 2]);
    if (column < pitch_of(width))
      own[bands.orders != nullptr && column < width ? bands.orders[column] : column] =
          static_cast<T>(column < width ? x : 0);
  }
}

template <typename T>
__global__ void select_kernel(int pitch, const OutputTask* tasks, const void* in, Pool pool,
                              void* out) {
  release_next();
  const int last = tasks[blockIdx.x].token;
  const int first = pool == Pool::last ? last : last + 1 - tasks[blockIdx.x].pooled;
  const int count = pool == Pool::mean ? last + 1 - first : 1;
  await_previous();
  if (own_column() >= pitch) return;
  Pack<float> x{};
#pragma unroll 4
  for (int i = 0; i < count; ++i) accumulate<T>(x, in, own_offset(pitch, first + i), 1.0F / count);
  store_floats(static_cast<T*>(out) + own_offset(pitch), x);
}

__global__ void slice_kernel(int width, const uint16_t* in, int in_pitch, uint16_t* out) {
  release_next();
  await_previous();
  if (own_column() >= width) return;
  Pack<uint16_t> x;
#pragma unroll
  for (int i = 0; i < kPack; ++i)
    x.at[i] = own_column() + i < width ? in[own_offset(in_pitch) + i] : 0;
  store_pack(out + own_offset(pitch_of(width)), x);
}

__global__ void join_kernel(int width, const uint16_t* left, int left_width, const uint16_t* right,
                            uint16_t* out) {
  release_next();
  await_previous();
  if (own_column() >= width) return;
  Pack<uint16_t> x;
#pragma unroll
  for (int i = 0; i < kPack; ++i) {
    const int column = own_column() + i;
    x.at[i] = column < left_width ? left[own_offset(pitch_of(left_width)) + i]
              : column < width    ? right[own_offset(pitch_of(width - left_width)) + i - left_width]
                                  : 0;
  }
  store_pack(out + own_offset(pitch_of(width)), x);
}

template <typename T>
__global__ void send_kernel(int width, State state, const void* in) {
  await_previous();
  if (state.tasks[blockIdx.x].row == kNoRow) return;
  const T* row = static_cast<const T*>(in) + int64_t{blockIdx.x} * pitch_of(width);
  float* out = state.mailbox->vectors + int64_t{blockIdx.x} * width;
  for (int i = threadIdx.x; i < width; i += kPackThreads) out[i] = static_cast<float>(row[i]);
}

}  // namespace

// A forward pass opens with this serial launch, so all its kernels may read the State at any time.
void embed(const Queue& queue, Extent extent, const State& state, Table table, void* out) {
  with_type(queue, [&]<typename T>() {
    if (table.bands.factors != nullptr) {
      return launch<embed_bands_kernel<T>>(queue.serial(),
                                           {dim3(extent.rows, table.bands.slabs), kWarp},
                                           extent.width, state, table, out);
    }
    launch<embed_kernel<T>>(queue.serial(), grid_over(extent), pitch_of(extent.width), state, table,
                            out);
  });
}

void select_outputs(const Queue& queue, Extent extent, const State& state, const void* in,
                    Pool pool, void* out) {
  with_type(queue, [&]<typename T>() {
    launch<select_kernel<T>>(queue, grid_over(extent), pitch_of(extent.width), state.tasks, in,
                             pool, out);
  });
}

void slice(const Queue& queue, Extent extent, const void* in, int in_width, int first, void* out) {
  launch<slice_kernel>(queue, grid_over(extent), extent.width,
                       static_cast<const uint16_t*>(in) + first, pitch_of(in_width),
                       static_cast<uint16_t*>(out));
}

void join(const Queue& queue, Extent extent, const void* left, int left_width, const void* right,
          void* out) {
  launch<join_kernel>(queue, grid_over(extent), extent.width, static_cast<const uint16_t*>(left),
                      left_width, static_cast<const uint16_t*>(right), static_cast<uint16_t*>(out));
}

void send_vectors(const Queue& queue, Extent extent, const State& state, const void* in,
                  bool wide) {
  const auto send = [&]<typename T>() {
    launch<send_kernel<T>>(queue, {dim3(extent.rows), kPackThreads}, extent.width, state, in);
  };
  wide ? send.operator()<float>() : with_type(queue, send);
}

}  // namespace quire::cuda
