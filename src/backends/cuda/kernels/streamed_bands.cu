// The streaming Linear, for quantized weights. Unpacking keeps a warp busy, so a block has more.

#include "backends/cuda/kernels/streamed_integers.h"
#include "backends/cuda/kernels/streaming.cuh"
#include "backends/cuda/kernels/unpack.cuh"

namespace quire::cuda {
namespace {

template <typename T, int kDepth>
struct Slabs {
  static constexpr int kWarps = 16;
  static constexpr int kColumns = kSlab;
  static constexpr int kStages = kDepth;
  static constexpr int kLimbs = 1;
  static constexpr int kSlabs = 1;

  static constexpr int bytes(const LinearArgs& args) { return args.bands.slab_bytes; }

  __device__ static void multiply(const LinearArgs& args, const streaming::Inputs<T>& inputs,
                                  int slab, const std::byte* codes, float (&products)[2][4]) {
    Fragments x[kColumns / 32];
    inputs.template load<kColumns>(slab, x);
    Fragments weights[kSlabSteps];
    SlabUnpacker<T>::run(args.bands, codes, weights);
#pragma unroll
    for (int i = 0; i < kSlabSteps; ++i)
      multiply_add<T>(products[i % 2], weights[i], x[i / 2], i % 2);
  }
};

}  // namespace

bool can_stream_bands(const Gpu& gpu, const LinearArgs& args) {
  return streaming::fits<Slabs<__half, 2>>(args, gpu.shared_bytes);
}

void stream_bands(const Queue& queue, const LinearArgs& args) {
  if (try_streaming_integers(queue, args)) return;
  const size_t room = queue.gpu.shared_bytes * 7 / 8;
  with_type(queue, [&]<typename T>() {
    if (streaming::fits<Slabs<T, 8>>(args, room))
      return streaming::run<T, Slabs<T, 8>>(queue, args);
    if (streaming::fits<Slabs<T, 4>>(args, room))
      return streaming::run<T, Slabs<T, 4>>(queue, args);
    streaming::run<T, Slabs<T, 2>>(queue, args);
  });
}

}  // namespace quire::cuda
