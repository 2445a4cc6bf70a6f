// A thread takes two channels through one chunk. That of a span's first chunk is the only one to
// read the state, so it also writes it.

#include "backends/cuda/kernels/recurrent.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = 128;
static_assert(op::Convolve::kMaxTaps <= kScanTokens);

// For up to kMostKept + 1 taps, and spans of up to kTokens in a chunk.
template <typename T, int kMostKept, int kTokens>
__global__ __launch_bounds__(kThreads) void convolve_kernel(
    const __grid_constant__ ConvolveArgs args, State state, int spans) {
  release_next();
  const Chunk chunk(state, spans, blockIdx.x);
  const int channel = 2 * (blockIdx.y * kThreads + threadIdx.x);
  if (chunk.length() <= 0 || channel >= args.channels) return;
  const SpanState memory(args.memory, state.rows, chunk.span);
  const int kept = args.taps - 1;
  const int unused = kMostKept - kept;
  const auto kept_input = [&](int i) {
    return SpanState::read<float2>(memory.before(i * args.channels + channel));
  };

  float2 taps[kMostKept + 1] = {};
  float2 inputs[kMostKept + kTokens] = {};  // Those of the chunk start at kMostKept.
#pragma unroll
  for (int i = 0; i <= kMostKept; ++i) {
    if (i < unused) continue;
    const float* weights = args.weights + channel * args.taps + i - unused;
    taps[i] = {weights[0], weights[args.taps]};
    if (i < kMostKept && chunk.first == 0) inputs[i] = kept_input(i - unused);
  }
  const float2 bias =
      args.bias != nullptr ? float2{args.bias[channel], args.bias[channel + 1]} : float2{};

  await_previous();
  const auto input = [&](int token) {
    const T* pair = static_cast<const T*>(args.in) +
                    int64_t{chunk.span.token + token} * pitch_of(args.in_width) + channel;
    const uint32_t bits = *reinterpret_cast<const uint32_t*>(pair);
    const T* both = reinterpret_cast<const T*>(&bits);
    return float2{static_cast<float>(both[0]), static_cast<float>(both[1])};
  };
#pragma unroll
  for (int i = 0; i < kMostKept + kTokens; ++i) {
    const int token = chunk.first + i - kMostKept;
    if (i >= unused && token >= 0 && token < chunk.span.length) inputs[i] = input(token);
  }
#pragma unroll
  for (int i = 0; i < kTokens; ++i) {
    if (i >= chunk.length()) break;
    float2 sum = bias;
#pragma unroll
    for (int tap = 0; tap <= kMostKept; ++tap) {
      if (tap >= unused)
        sum = {fmaf(inputs[i + tap].x, taps[tap].x, sum.x),
               fmaf(inputs[i + tap].y, taps[tap].y, sum.y)};
    }
    T* out = static_cast<T*>(args.out) +
             int64_t{chunk.span.token + chunk.first + i} * pitch_of(args.channels) + channel;
    *reinterpret_cast<uint32_t*>(out) = pair_of<T>(sum.x * sigmoid(sum.x), sum.y * sigmoid(sum.y));
  }

  if (chunk.first > 0) return;
  float2 last[kMostKept];
#pragma unroll
  for (int i = 0; i < kMostKept; ++i) {
    const int token = chunk.span.length - kMostKept + i;
    if (i < unused) continue;
    last[i] = kTokens == 1 ? inputs[i + 1] : token >= 0 ? input(token) : kept_input(token + kept);
  }
#pragma unroll
  for (int i = 0; i < kMostKept; ++i) {
    if (i >= unused)
      *reinterpret_cast<float2*>(memory.after((i - unused) * args.channels + channel)) = last[i];
  }
}

}  // namespace

void convolve(const Queue& queue, const ConvolveArgs& args, const State& state, int tokens,
              int spans, bool only_decodes) {
  constexpr int kUsualKept = 3;
  const Grid grid{dim3(most_chunks(tokens, spans), ceil_div(args.channels, 2 * kThreads)),
                  kThreads};
  with_type(queue, [&]<typename T>() {
    if (args.taps > kUsualKept + 1) {
      launch<convolve_kernel<T, op::Convolve::kMaxTaps - 1, kScanTokens>>(queue, grid, args, state,
                                                                          spans);
    } else if (only_decodes) {
      launch<convolve_kernel<T, kUsualKept, 1>>(queue, grid, args, state, spans);
    } else {
      launch<convolve_kernel<T, kUsualKept, kScanTokens>>(queue, grid, args, state, spans);
    }
  });
}

}  // namespace quire::cuda
