#pragma once

// The weight-streaming Linear. A block takes tiles of 16 weight rows, and its warps share out a
// tile's columns. Each warp pulls its slices through a ring in shared memory, which it fills while
// the previous kernel still runs: memory stays busy across the gap between two kernels.
//
// `Slices` says how the weights are stored and multiplied. It has:
//   kWarps, kColumns, kStages      of a block, of a slice, and of a ring
//   kLimbs                         the columns of a product that one input row takes
//   bytes(args)                    of a slice
//   kSlabs                         of a band that a slice is. If none, it has:
//   fetch(args, tile, slice, to)   a warp starts to copy a slice
//   prepare(inputs, slice)         only with several limbs: a warp recodes the inputs of a slice
//   multiply(args, inputs, slice, weights, products)

#include <algorithm>

#include "backends/cuda/kernels/activations.cuh"
#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/slice_stream.cuh"

namespace quire::cuda::streaming {

inline constexpr int kMaxRows = 8;
inline constexpr int kTileRows = kBandRows;

// A gated tile has 8 rows of gates over the 8 rows of their values.
constexpr int tile_count(const LinearArgs& args) {
  return ceil_div(args.outputs, args.band_outputs());
}

// The row of the weight and of the bias behind a row of a tile.
__device__ inline int weight_row(const LinearArgs& args, int tile, int row) {
  const int pitch = pitch_of(args.outputs);
  if (args.epilogue.gated) return tile * 8 + row % 8 + row / 8 * pitch;
  return min(tile * kTileRows + row, pitch - 1);
}

// The input rows in shared memory.
template <typename T>
struct Inputs {
  T* rows;
  int pitch;
  int count;
  float2* notes;  // For `prepare`, by row and slab.

  // The right sides of a warp's products with kColumns columns.
  template <int kColumns>
  __device__ void load(int slice, Fragments (&x)[kColumns / 32]) const {
    const T* own = rows + min(lane_index() % 8, count - 1) * pitch + lane_index() / 8 * kPack +
                   slice * kColumns;
#pragma unroll
    for (int i = 0; i < kColumns / 32; ++i) x[i] = load_fragments(own + 32 * i);
  }
};

// Shared memory holds the rings, the input rows and the norm's scale, each warp's sums, notes, and
// a barrier for each stage of a ring.
template <typename Slices>
struct Layout {
  static constexpr int kThreads = Slices::kWarps * kWarp;

  int ring_bytes;
  int slices;       // In a tile.
  int input_pitch;  // The extra pack puts each row in other banks.
  int input_size;
  int notes;

  constexpr explicit Layout(const LinearArgs& args)
      : ring_bytes(Slices::kStages * Slices::bytes(args)),
        slices(ceil_div(args.inputs, Slices::kColumns)),
        input_pitch(slices * Slices::kColumns + kPack),
        input_size((args.rows + (args.norm.scale != nullptr ? 1 : 0)) * input_pitch),
        notes(Slices::kLimbs > 1 ? slices * Slices::kSlabs * args.rows : 0) {}

  constexpr size_t bytes() const {
    return Slices::kWarps * ring_bytes + input_size * sizeof(uint16_t) +
           Slices::kWarps * kThreads * sizeof(float) + notes * sizeof(float2) +
           (Slices::kSlabs > 0 ? Slices::kWarps * Slices::kStages * Barrier::kBytes : 0);
  }
};

// Starts to copy rows to shared memory, with zeros up to a whole number of slices.
template <int kThreads, typename T>
__device__ void fetch_rows(const void* from, int rows, int width, int pitch, T* to) {
  for (int row = 0; row < rows; ++row) {
    const T* source = static_cast<const T*>(from) + row * pitch_of(width);
    for (int column = threadIdx.x * kPack; column < pitch - kPack; column += kThreads * kPack) {
      const bool present = column < width;
      copy_async(to + row * pitch + column, source + (present ? column : 0), present);
    }
  }
}

// Each thread works on the packs that it fetched itself.
template <int kWarps, typename T>
__device__ void normalize(const LinearArgs& args, int pitch, T* input, float* sums) {
  for (int row = 0; row < args.rows; ++row) {
    sum_squares<kWarps * kWarp>(input + row * pitch, args.inputs, sums + row * kWarps);
  }
  __syncthreads();
  for (int row = 0; row < args.rows; ++row) {
    scale_row<kWarps * kWarp>(input + row * pitch, args.inputs, sums + row * kWarps,
                              input + args.rows * pitch, args.norm.epsilon, args.norm.offset,
                              input + row * pitch);
  }
}

// Adds up this warp's share of one tile, and leaves it in `sums` by input row and tile row.
template <typename T, typename Slices>
__device__ void multiply_tile(const LinearArgs& args, SliceStream<Slices>& slices,
                              const Inputs<T>& inputs, float* sums) {
  float products[2][4] = {};
  slices.each_slice([&](int slice) {
    Slices::multiply(args, inputs, slice, slices.front(), products);
    slices.advance();
  });
#pragma unroll
  for (int i = 0; i < 4; i += Slices::kLimbs) {
    const int row = (lane_index() % 4 * 2 + i % 2) / Slices::kLimbs;
    if (row < args.rows)
      sums[row * kTileRows + lane_index() / 4 + i / 2 * 8] = products[0][i] + products[1][i];
  }
}

// The element of a run of tiles that this thread finishes. It begins before the product, so that
// the bias and the residual have arrived when they are needed.
template <typename T, int kWarps>
class Finisher {
 public:
  __device__ Finisher(const LinearArgs& args, int run_tiles) : args_(args), run_tiles_(run_tiles) {}

  // Needs nothing from earlier kernels.
  __device__ void begin(int first_tile) {
    const LinearArgs& args = args_;
    const int row = threadIdx.x / kTileRows % args.rows;
    const int turn = threadIdx.x / kTileRows / args.rows;
    const int tile = first_tile + turn * gridDim.x;
    const int tile_row = threadIdx.x % kTileRows;
    const int column = tile * args.band_outputs() + tile_row;
    offset_ = row * pitch_of(args.outputs) + column;
    sums_ = turn < run_tiles_ && tile < tile_count(args);
    writes_ = sums_ && tile_row < args.band_outputs() && column < pitch_of(args.outputs);
    if (sums_ && args.is_quantized())
      factor_ = args.bands.factors[weight_row(args, tile, tile_row)];
    if (sums_ && args.epilogue.bias != nullptr) {
      bias_ = static_cast<const T*>(args.epilogue.bias)[weight_row(args, tile, tile_row)];
    }
  }

  __device__ void fetch_residual() {
    if (writes_ && args_.epilogue.residual != nullptr)
      residual_ = static_cast<const T*>(args_.epilogue.residual)[offset_];
  }

  __device__ void finish(const float* sums) const {
    if (!__any_sync(kAllLanes, sums_)) return;
    float x = 0;
    if (sums_) {
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) {
        x += sums[warp * kWarps * kWarp + threadIdx.x];
      }
    }
    x = fmaf(x, factor_, static_cast<float>(bias_));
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
  int run_tiles_;
  int offset_;
  bool sums_;
  bool writes_;
  float factor_ = 1;
  T bias_{0.0F};
  T residual_{0.0F};
};

template <typename T, typename Slices>
__global__ __launch_bounds__(Slices::kWarps* kWarp, 24 / Slices::kWarps) void linear_kernel(
    const __grid_constant__ LinearArgs args) {
  constexpr int kWarps = Slices::kWarps;
  release_next();
  const Layout<Slices> layout(args);
  std::byte* rings = dynamic_shared<std::byte>();
  T* input = reinterpret_cast<T*>(rings + kWarps * layout.ring_bytes);
  auto* sums = reinterpret_cast<float*>(input + layout.input_size);
  auto* notes = reinterpret_cast<float2*>(sums + kWarps * layout.kThreads);
  const bool normalizes = args.norm.scale != nullptr;
  const int pitch = layout.input_pitch;

  if (normalizes)
    fetch_rows<kWarps * kWarp>(args.norm.scale, 1, args.inputs, pitch, input + args.rows * pitch);
  SliceStream<Slices> slices(args, tile_count(args), layout.slices, rings, notes + layout.notes);
  // The warps meet only once there is an element for each thread to finish.
  const int run = layout.kThreads / kTileRows / args.rows;
  Finisher<T, kWarps> finisher(args, run);
  finisher.begin(blockIdx.x);

  await_previous();
  fetch_rows<kWarps * kWarp>(args.in, args.rows, args.inputs, pitch, input);
  commit_copies();
  await_copies();
  if (normalizes) normalize<kWarps>(args, pitch, input, sums);
  __syncthreads();

  const Inputs<T> inputs{input, pitch, args.rows, notes};
  if constexpr (Slices::kLimbs > 1) {
    slices.each_slice([&](int slice) { Slices::prepare(inputs, slice); });
    __syncwarp();
  }

  for (int tile = blockIdx.x;;) {
    finisher.fetch_residual();
    float* own = sums + warp_index() * layout.kThreads;
    for (int turn = 0; turn < run && tile < tile_count(args); ++turn, tile += gridDim.x)
      multiply_tile(args, slices, inputs, own + turn * args.rows * kTileRows);
    __syncthreads();
    finisher.finish(sums);
    if (tile >= tile_count(args)) return;
    __syncthreads();
    finisher.begin(tile);
  }
}

template <typename Slices>
bool fits(const LinearArgs& args, size_t shared_bytes) {
  return args.rows * Slices::kLimbs <= kMaxRows && Layout<Slices>(args).bytes() <= shared_bytes;
}

template <typename T, typename Slices>
void run(const Queue& queue, const LinearArgs& args) {
  const int blocks = queue.gpu.blocks_for(tile_count(args));
  // Blocks that start early go wherever there is room, and two on one multiprocessor would hold up
  // the rest. So each asks for more than half of its shared memory.
  const size_t bytes = std::max(Layout<Slices>(args).bytes(), queue.gpu.shared_bytes / 2 + 1024);
  launch<linear_kernel<T, Slices>>(queue, {dim3(blocks), Slices::kWarps * kWarp, bytes}, args);
}

}  // namespace quire::cuda::streaming
