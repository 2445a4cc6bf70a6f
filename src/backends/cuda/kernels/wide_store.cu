// What attention_store.cu does, for the wide kernels. A block takes a token, and a warp a head.

#include "backends/cuda/kernels/heads.cuh"

namespace quire::cuda {
namespace {

constexpr int kWarps = 8;

struct Treatment {
  int size;  // The elements that change or move.
  bool normalizes;
  NormArgs norm;
  int unnormed;  // The first elements, which the norm leaves out.
  int pairs;
};

template <typename T>
__device__ void treat(const T* from, const Treatment& treatment, const float2* turns, float* head,
                      T* to) {
  const auto [size, normalizes, norm, unnormed, pairs] = treatment;
  float sum = 0;
  for (int column = lane_index() * kPack; column < size; column += kWarp * kPack) {
    Pack<float> x = load_floats(from + column);
#pragma unroll
    for (int i = 0; i < kPack; ++i) {
      if (column < unnormed) break;
      sum = fmaf(x.at[i], x.at[i], sum);
      x.at[i] *= scale_at<T>(norm, column - unnormed + i);
    }
    store_pack(head + column, x);
  }
  const float factor = normalizes ? rsqrtf(warp_sum(sum) / (size - unnormed) + norm.epsilon) : 1;
  __syncwarp();
  const auto normed = [&](int i) { return i < treatment.unnormed ? head[i] : head[i] * factor; };
  for (int column = lane_index() * kPack; column < size; column += kWarp * kPack) {
    Pack<float> x;
#pragma unroll
    for (int i = 0, index = column; i < kPack; ++i, ++index) {
      x.at[i] = normed(index);
      if (index >= 2 * pairs) continue;
      const float2 turn = turns[index < pairs ? index : index - pairs];
      x.at[i] = x.at[i] * turn.y +
                turn.x * (index < pairs ? -normed(index + pairs) : normed(index - pairs));
    }
    store_pack(to + column, made_finite<T>(x));
  }
  __syncwarp();
}

template <typename T>
__global__ __launch_bounds__(kWarps* kWarp) void store_kernel(
    const __grid_constant__ AttentionArgs args, State state) {
  __shared__ float2 turns[kMaxWideKeys / 2];
  __shared__ alignas(16) float heads[kWarps][kMaxWideKeys];
  release_next();
  const TokenPlace place = state.places[blockIdx.x];
  if (place.row == kNoRow) return;
  const PagedCache<T> cache(args, state.rows, place.row);
  const int page = cache.page_at(place.position);
  const int pairs = args.rope.count;
  for (int i = threadIdx.x; i < pairs; i += blockDim.x)
    turns[i] = turn_of(args.rope, blockIdx.x, place.position, i);
  __syncthreads();

  await_previous();
  T* qkv = static_cast<T*>(args.qkv) + int64_t{blockIdx.x} * args.qkv_width();
  const int count = args.qkv_heads() + (args.latent != nullptr ? 1 : 0);
  for (int head = blockIdx.y * kWarps + warp_index(); head < count; head += gridDim.y * kWarps) {
    const int stored = head - args.heads;
    const T* from = qkv + head * args.head_dim;
    T* to = qkv + head * args.head_dim;
    const bool has_norm = args.query_norm.scale != nullptr;
    Treatment treatment{has_norm ? args.head_dim : round_up(2 * pairs, kPack), has_norm,
                        args.query_norm, 0, pairs};
    if (stored >= args.key_heads) {
      treatment = {args.head_dim, args.value_epsilon > 0, {nullptr, args.value_epsilon}};
      to = cache.head_at(page, place.position, stored - args.key_heads, Half::values);
    } else if (stored >= 0) {
      treatment = {args.head_dim, args.key_norm.scale != nullptr, args.key_norm,
                   args.head_dim - args.value_dim(), pairs};
      if (args.latent != nullptr)
        from = static_cast<const T*>(args.latent) + int64_t{blockIdx.x} * args.head_dim;
      to = cache.head_at(page, place.position, stored, Half::keys);
    }
    treat(from, treatment, turns, heads[warp_index()], to);
  }
}

}  // namespace

void store_wide_heads(const Queue& queue, const AttentionArgs& args, const State& state,
                      int tokens) {
  // A few tokens leave multiprocessors free, so their heads are spread over more blocks.
  const int spread =
      tokens < queue.gpu.multiprocessors ? ceil_div(args.qkv_heads() + 1, kWarps) : 1;
  with_type(queue, [&]<typename T>() {
    launch<store_kernel<T>>(queue, {dim3(tokens, spread), kWarps * kWarp}, args, state);
  });
}

}  // namespace quire::cuda
