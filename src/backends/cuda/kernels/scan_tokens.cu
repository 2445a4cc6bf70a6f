// The recurrence as it is written. Eight lanes hold the state for a few elements of a head's value.

#include "backends/cuda/kernels/recurrent.cuh"

namespace quire::cuda {
namespace {

constexpr int kLanes = 8;
constexpr int kElements = 2;
constexpr int kThreads = 128;
constexpr int kQuads = kMaxScanKeys / kLanes / 4;

__device__ int first_key(int quad) { return (quad * kLanes + threadIdx.x % kLanes) * 4; }

// A lane's share of a vector of the size of a key.
struct Share {
  float4 quads[kQuads] = {};

  template <typename T>
  __device__ void load(const T* vector, int size) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      if (first_key(i) >= size) continue;
      const uint2 bits = *reinterpret_cast<const uint2*>(vector + first_key(i));
      const T* four = reinterpret_cast<const T*>(&bits);
      quads[i] = {static_cast<float>(four[0]), static_cast<float>(four[1]),
                  static_cast<float>(four[2]), static_cast<float>(four[3])};
    }
  }

  // Of the whole vectors.
  __device__ float dot(const Share& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      const float4 a = quads[i];
      const float4 b = other.quads[i];
      sum += fmaf(a.x, b.x, fmaf(a.y, b.y, fmaf(a.z, b.z, a.w * b.w)));
    }
    return warp_sum<kLanes>(sum);
  }

  __device__ void blend(float decay, const Share& other, float factor) {
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      float4& a = quads[i];
      const float4 b = other.quads[i];
      a = {fmaf(factor, b.x, decay * a.x), fmaf(factor, b.y, decay * a.y),
           fmaf(factor, b.z, decay * a.z), fmaf(factor, b.w, decay * a.w)};
    }
  }
};

template <typename T>
__global__ __launch_bounds__(kThreads) void tokens_kernel(const __grid_constant__ ScanArgs args,
                                                          State state) {
  release_next();
  const SpanPlace span = state.spans[blockIdx.z];
  const int first = (blockIdx.x * kThreads + threadIdx.x) / kLanes * kElements;
  static_assert(kWarp / kLanes * kElements == kPack);  // So warps leave whole.
  if (span.row == kNoRow || span.in_chunks || first >= args.value_dim) return await_previous();
  const ScanHead<T> head(args, blockIdx.y);
  const SpanState memory(args.memory, state.rows, span);
  Share held[kElements];
  float* places[kElements];
#pragma unroll
  for (int i = 0; i < kElements; ++i) {
    const float* before = memory.before(head.state_index(first + i));
    places[i] = memory.after(head.state_index(first + i));
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      if (first_key(quad) < args.key_dim)
        held[i].quads[quad] = SpanState::read<float4>(before, first_key(quad));
    }
  }

  await_previous();
#pragma unroll 1
  for (int token = span.token; token < span.token + span.length; ++token) {
    Share query;
    Share key;
    query.load(head.query(token), args.key_dim);
    key.load(head.key(token), args.key_dim);
    float values[kElements];
#pragma unroll
    for (int i = 0; i < kElements; ++i) values[i] = head.value(token)[first + i];
    const auto [log_decay, strength] = head.gate(token);
    const float decay = expf(log_decay);
    const float key_factor = args.delta ? head.key_factor(key.dot(key)) : 1;
    const float query_factor = args.delta ? head.query_factor(query.dot(query)) : 1;
#pragma unroll
    for (int i = 0; i < kElements; ++i) {
      const float recalled = args.delta ? decay * key_factor * held[i].dot(key) : 0;
      held[i].blend(decay, key, strength * key_factor * (values[i] - recalled));
      const float result = query_factor * held[i].dot(query) + head.skip() * values[i];
      if (threadIdx.x % kLanes == 0) head.out(token)[first + i] = static_cast<T>(result);
    }
  }
#pragma unroll
  for (int i = 0; i < kElements * kQuads; ++i) {
    const int key = first_key(i % kQuads);
    if (key < args.key_dim)
      *reinterpret_cast<float4*>(places[i / kQuads] + key) = held[i / kQuads].quads[i % kQuads];
  }
}

}  // namespace

void scan_tokens(const Queue& queue, const ScanArgs& args, const State& state, int spans) {
  const dim3 blocks(ceil_div(args.value_dim / kElements * kLanes, kThreads), args.heads, spans);
  with_type(queue, [&]<typename T>() {
    launch<tokens_kernel<T>>(queue, {blocks, kThreads}, args, state);
  });
}

}  // namespace quire::cuda
