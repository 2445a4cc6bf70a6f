// The weight-streaming Linear. A block takes tiles of 16 weight rows, and its warps share out a
// tile's columns. Each warp pulls its slices through a ring in shared memory, which it fills while
// the previous kernel still runs: memory stays busy across the gap between two kernels.

#include <algorithm>

#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/linear.h"
#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda {
namespace {

constexpr int kMaxRows = 8;
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kTileRows = 16;
constexpr int kSliceColumns = 64;
constexpr int kSliceSize = kTileRows * kSliceColumns;
constexpr int kSweepColumns = kWarps * kSliceColumns;

// Slices in a warp's ring. The deep ring is faster, if the input rows leave room for it.
constexpr int kDeep = 8;
constexpr int kShallow = 4;

// A gated tile has 8 rows of gates over the 8 rows of their values.
constexpr int outputs_per_tile(const LinearArgs& args) {
  return args.epilogue.gated ? kTileRows / 2 : kTileRows;
}

constexpr int tile_count(const LinearArgs& args) {
  return ceil_div(args.outputs, outputs_per_tile(args));
}

// The row of the weight and of the bias behind a row of a tile.
__device__ int weight_row(const LinearArgs& args, int tile, int row) {
  const int pitch = pitch_of(args.outputs);
  if (args.epilogue.gated) return tile * 8 + row % 8 + row / 8 * pitch;
  return min(tile * kTileRows + row, pitch - 1);
}

// Shared memory holds the rings, then the input rows and the norm's scale, then two sets of sums.
struct Layout {
  int sweeps;
  int input_pitch;  // The extra pack puts each row in other banks.
  int input_size;
  int sums_size;

  constexpr explicit Layout(const LinearArgs& args)
      : sweeps(ceil_div(args.inputs, kSweepColumns)),
        input_pitch(sweeps * kSweepColumns + kPack),
        input_size((args.rows + (args.norm.scale != nullptr ? 1 : 0)) * input_pitch),
        sums_size(kWarps * args.rows * kTileRows) {}

  constexpr size_t bytes(int stages) const {
    return (kWarps * stages * kSliceSize + input_size) * sizeof(uint16_t) +
           2 * sums_size * sizeof(float);
  }
};

// Where a pack lies in a slice. Each row has its own order, so a column spreads over all banks.
__device__ int swizzled(int row, int pack) {
  return row * kSliceColumns + (pack ^ row % 8) * kPack;
}

// One warp's slices of all the block's tiles, in order.
template <typename T, int kStages>
class SliceStream {
 public:
  __device__ SliceStream(const LinearArgs& args, int sweeps, T* ring)
      : args_(args), sweeps_(sweeps), ring_(ring) {
    for (int stage = 0; stage < kStages; ++stage) advance();
  }

  __device__ const T* front() const {
    await_copies<kStages - 1>();
    __syncwarp();
    return ring_ + stage_ * kSliceSize;
  }

  // Refills the front stage, which becomes the back.
  __device__ void advance() {
    __syncwarp();
    if (tile_ < tile_count(args_)) fetch();
    commit_copies();
    if (++stage_ == kStages) stage_ = 0;
    if (++sweep_ == sweeps_) {
      sweep_ = 0;
      tile_ += gridDim.x;
    }
  }

 private:
  __device__ void fetch() const {
    const int64_t pitch = pitch_of(args_.inputs);
    const int pack = lane_index() % 8;
    const int column = sweep_ * kSweepColumns + warp_index() * kSliceColumns + pack * kPack;
    const bool present = column < pitch;
    const T* columns = static_cast<const T*>(args_.weight) + (present ? column : 0);
#pragma unroll
    for (int i = 0; i < kTileRows / 4; ++i) {
      const int row = 4 * i + lane_index() / 8;
      copy_async(ring_ + stage_ * kSliceSize + swizzled(row, pack),
                 columns + weight_row(args_, tile_, row) * pitch, present);
    }
  }

  const LinearArgs& args_;
  int sweeps_;
  T* ring_;
  int stage_ = 0;
  int tile_ = blockIdx.x;
  int sweep_ = 0;
};

// Starts to copy rows to shared memory, with zeros up to a whole number of sweeps.
template <typename T>
__device__ void fetch_rows(const void* from, int rows, int width, const Layout& layout, T* to) {
  for (int row = 0; row < rows; ++row) {
    const T* source = static_cast<const T*>(from) + row * pitch_of(width);
    for (int column = threadIdx.x * kPack; column < layout.sweeps * kSweepColumns;
         column += kThreads * kPack) {
      const bool present = column < width;
      copy_async(to + row * layout.input_pitch + column, source + (present ? column : 0), present);
    }
  }
}

// Each thread works on the packs that it fetched itself.
template <typename T>
__device__ void normalize(const LinearArgs& args, int pitch, T* input, float* sums) {
  for (int row = 0; row < args.rows; ++row) {
    sum_squares<kThreads>(input + row * pitch, args.inputs, sums + row * kWarps);
  }
  __syncthreads();
  for (int row = 0; row < args.rows; ++row) {
    scale_row<kThreads>(input + row * pitch, args.inputs, sums + row * kWarps,
                        input + args.rows * pitch, args.norm.epsilon, args.norm.offset,
                        input + row * pitch);
  }
}

// Adds up this warp's share of one tile, and leaves it in `sums` by input row and tile row.
template <typename T, int kStages>
__device__ void multiply_tile(SliceStream<T, kStages>& slices, const T* input, int rows,
                              const Layout& layout, float* sums) {
  const int lane = lane_index();
  const T* columns = input + min(lane % 8, rows - 1) * layout.input_pitch +
                     warp_index() * kSliceColumns + lane / 8 * kPack;
  float products[2][4] = {};
  for (int sweep = 0; sweep < layout.sweeps; ++sweep, columns += kSweepColumns) {
    const Fragments x[2] = {load_fragments(columns), load_fragments(columns + 32)};
    const T* slice = slices.front();
#pragma unroll
    for (int i = 0; i < kSliceColumns / 16; ++i) {
      const Fragments weights = load_fragments(slice + swizzled(lane % 16, 2 * i + lane / 16));
      multiply_add<T>(products[i % 2], weights, x[i / 2], i % 2);
    }
    slices.advance();
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = lane % 4 * 2 + i % 2;
    if (row < rows) sums[row * kTileRows + lane / 4 + i / 2 * 8] = products[0][i] + products[1][i];
  }
}

// The element of a tile's output that this thread finishes. It is made before the product, so that
// the bias and the residual have arrived when they are needed.
template <typename T>
class Finisher {
 public:
  __device__ Finisher(const LinearArgs& args, int tile) : args_(args) {
    const int row = threadIdx.x / kTileRows;
    const int tile_row = threadIdx.x % kTileRows;
    const int column = tile * outputs_per_tile(args) + tile_row;
    offset_ = row * pitch_of(args.outputs) + column;
    sums_ = row < args.rows;
    writes_ = sums_ && tile_row < outputs_per_tile(args) && column < pitch_of(args.outputs);
    if (sums_ && args.epilogue.bias != nullptr) {
      bias_ = static_cast<const T*>(args.epilogue.bias)[weight_row(args, tile, tile_row)];
    }
    if (writes_ && args.epilogue.residual != nullptr) {
      residual_ = static_cast<const T*>(args.epilogue.residual)[offset_];
    }
  }

  __device__ void finish(const float* sums) const {
    float x = 0;
    if (sums_) {
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        x += sums[warp * args_.rows * kTileRows + threadIdx.x];
      }
    }
    x += static_cast<float>(bias_);
    const Epilogue& epilogue = args_.epilogue;
    if (epilogue.gated || !epilogue.activation.is_identity()) {
      x = activated(epilogue.activation, x, epilogue.gated ? __shfl_down_sync(kAllLanes, x, 8) : 1);
    }
    x += static_cast<float>(residual_);
    if (!writes_) return;
    if (args_.epilogue.wide) {
      static_cast<float*>(args_.out)[offset_] = x;
    } else {
      static_cast<T*>(args_.out)[offset_] = static_cast<T>(x);
    }
  }

 private:
  const LinearArgs& args_;
  int offset_;
  bool sums_;
  bool writes_;
  T bias_{0.0F};
  T residual_{0.0F};
};

template <typename T, int kStages>
__global__ __launch_bounds__(kThreads,
                             3) void linear_kernel(const __grid_constant__ LinearArgs args) {
  release_next();
  const Layout layout(args);
  T* rings = dynamic_shared<T>();
  T* input = rings + kWarps * kStages * kSliceSize;
  auto* sums = reinterpret_cast<float*>(input + layout.input_size);
  const bool normalizes = args.norm.scale != nullptr;

  if (normalizes) {
    fetch_rows(args.norm.scale, 1, args.inputs, layout, input + args.rows * layout.input_pitch);
  }
  SliceStream<T, kStages> slices(args, layout.sweeps, rings + warp_index() * kStages * kSliceSize);

  await_previous();
  fetch_rows(args.in, args.rows, args.inputs, layout, input);
  commit_copies();
  await_copies();
  if (normalizes) normalize(args, layout.input_pitch, input, sums);
  __syncthreads();

  int set = 0;
  for (int tile = blockIdx.x; tile < tile_count(args); tile += gridDim.x, set ^= 1) {
    const Finisher<T> finisher(args, tile);
    float* tile_sums = sums + set * layout.sums_size;
    multiply_tile(slices, input, args.rows, layout,
                  tile_sums + warp_index() * args.rows * kTileRows);
    __syncthreads();
    finisher.finish(tile_sums);
  }
}

template <typename T, int kStages>
void launch_linear(const Queue& queue, const LinearArgs& args) {
  const int blocks = queue.gpu.blocks_for(tile_count(args));
  // Blocks that start early go wherever there is room, and two on one multiprocessor would hold up
  // the rest. So each asks for more than half of its shared memory.
  const size_t bytes = std::max(Layout(args).bytes(kStages), queue.gpu.shared_bytes / 2 + 1024);
  launch<linear_kernel<T, kStages>>(queue, {dim3(blocks), kThreads, bytes}, args);
}

}  // namespace

bool can_stream_linear(const Gpu& gpu, const LinearArgs& args) {
  return args.rows <= kMaxRows && Layout(args).bytes(kShallow) <= gpu.shared_bytes;
}

void stream_linear(const Queue& queue, const LinearArgs& args) {
  with_type(queue, [&]<typename T>() {
    if (Layout(args).bytes(kDeep) <= queue.gpu.shared_bytes * 3 / 4) {
      launch_linear<T, kDeep>(queue, args);
    } else {
      launch_linear<T, kShallow>(queue, args);
    }
  });
}

}  // namespace quire::cuda
