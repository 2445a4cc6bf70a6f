// The recurrence as it is written. Eight lanes hold the state for one element of a head's value.

#include "backends/cuda/kernels/recurrent.cuh"

namespace quire::cuda {
namespace {

constexpr int kLanes = 8;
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
                                                          State state, int longest) {
  release_next();
  const SpanPlace span = state.spans[blockIdx.z];
  const int element = (blockIdx.x * kThreads + threadIdx.x) / kLanes;
  if (span.row == kNoRow || span.length > longest || element >= args.value_dim)
    return await_previous();
  const ScanHead<T> head(args, blockIdx.y);
  const SpanState memory(args.memory, state.rows, span);
  Share held;
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    if (first_key(i) < args.key_dim)
      held.quads[i] = memory.read<float4>(head.state_index(element, first_key(i)));
  }

  await_previous();
#pragma unroll 1
  for (int token = span.token; token < span.token + span.length; ++token) {
    Share query;
    Share key;
    query.load(head.query(token), args.key_dim);
    key.load(head.key(token), args.key_dim);
    const float value = head.value(token)[element];
    const auto [log_decay, strength] = head.gate(token);
    const float decay = expf(log_decay);
    float update = strength * value;
    float query_factor = 1;
    if (args.delta) {
      const float key_factor = head.key_factor(key.dot(key));
      query_factor = head.query_factor(query.dot(query));
      update = strength * key_factor * (value - decay * key_factor * held.dot(key));
    }
    held.blend(decay, key, update);
    const float result = query_factor * held.dot(query) + head.skip() * value;
    if (threadIdx.x % kLanes == 0) head.out(token)[element] = static_cast<T>(result);
  }
#pragma unroll
  for (int i = 0; i < kQuads; ++i) {
    if (first_key(i) < args.key_dim)
      memory.write(head.state_index(element, first_key(i)), held.quads[i]);
  }
}

}  // namespace

void scan_tokens(const Queue& queue, const ScanArgs& args, const State& state, int spans,
                 int longest) {
  const dim3 blocks(ceil_div(args.value_dim * kLanes, kThreads), args.heads, spans);
  with_type(queue, [&]<typename T>() {
    launch<tokens_kernel<T>>(queue, {blocks, kThreads}, args, state, longest);
  });
}

}  // namespace quire::cuda
