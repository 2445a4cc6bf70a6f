// The streaming Linear, for plain weights.

#include "backends/cuda/kernels/streaming.cuh"

namespace quire::cuda {
namespace {

// Slices in a warp's ring. The deep ring is faster, if the input rows leave room for it.
constexpr int kDeep = 8;
constexpr int kShallow = 4;

template <typename T, int kDepth>
struct Slices {
  static constexpr int kWarps = 8;
  static constexpr int kColumns = 64;
  static constexpr int kStages = kDepth;
  static constexpr int kLimbs = 1;
  static constexpr int kSlabs = 0;

  static constexpr int bytes(const LinearArgs&) {
    return streaming::kTileRows * kColumns * sizeof(T);
  }

  // Where a pack lies in a slice. Each row has its own order, so a column spreads over all banks.
  __device__ static int swizzled(int row, int pack) {
    return (row * kColumns + (pack ^ row % 8) * kPack) * sizeof(T);
  }

  __device__ static void fetch(const LinearArgs& args, int tile, int slice, std::byte* to) {
    const int64_t pitch = pitch_of(args.inputs);
    const int pack = lane_index() % 8;
    const int column = slice * kColumns + pack * kPack;
    const bool present = column < pitch;
    const T* columns = static_cast<const T*>(args.weight) + (present ? column : 0);
#pragma unroll
    for (int i = 0; i < streaming::kTileRows / 4; ++i) {
      const int row = 4 * i + lane_index() / 8;
      copy_async(to + swizzled(row, pack), columns + streaming::weight_row(args, tile, row) * pitch,
                 present);
    }
  }

  __device__ static void multiply(const LinearArgs&, const streaming::Inputs<T>& inputs, int slice,
                                  const std::byte* weights, float (&products)[2][4]) {
    Fragments x[kColumns / 32];
    inputs.template load<kColumns>(slice, x);
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < kColumns / 16; ++i) {
      multiply_add<T>(products[i % 2],
                      load_fragments(weights + swizzled(lane % 16, 2 * i + lane / 16)), x[i / 2],
                      i % 2);
    }
  }
};

}  // namespace

bool can_stream_linear(const Gpu& gpu, const LinearArgs& args) {
  return streaming::fits<Slices<__half, kShallow>>(args, gpu.shared_bytes);
}

void stream_linear(const Queue& queue, const LinearArgs& args) {
  with_type(queue, [&]<typename T>() {
    if (streaming::fits<Slices<T, kDeep>>(args, queue.gpu.shared_bytes * 3 / 4)) {
      streaming::run<T, Slices<T, kDeep>>(queue, args);
    } else {
      streaming::run<T, Slices<T, kShallow>>(queue, args);
    }
  });
}

}  // namespace quire::cuda
