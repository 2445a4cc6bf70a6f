// The first kernel of attention for spans of several tokens: it prepares their heads and fills the
// cache.

#include "backends/cuda/kernels/heads.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;

// A row of blocks takes one token. Its queries go back in place, and its keys and values to the
// cache. A thread has kAtOnce loads under way.
template <typename T, int kDim, int kAtOnce>
__global__ __launch_bounds__(kThreads,
                             4) void store_kernel(const __grid_constant__ AttentionArgs args,
                                                  State state) {
  using Transform = HeadTransform<T, kDim>;
  constexpr int kStride = kThreads / Transform::kLanes;
  __shared__ Transform transform;
  release_next();
  const TokenPlace place = state.places[blockIdx.x];
  if (!place.is_stored_first) return;
  const PagedCache<T> cache(args, state.rows, place.row);
  const int page = cache.page_at(place.position);
  transform.prepare(args, blockIdx.x, place.position);

  await_previous();
  T* qkv = static_cast<T*>(args.qkv) + int64_t{blockIdx.x} * args.qkv_width();
  const auto put = [&](int head, const Pack<T>& pack) {
    if (head < args.heads)
      return store_pack(qkv + head * args.head_dim + Transform::column(), pack);
    const bool is_key = head < args.heads + args.key_heads;
    cache.store(page, place.position, head - args.heads - (is_key ? 0 : args.key_heads),
                is_key ? Half::keys : Half::values, Transform::column(), pack);
  };
  const int heads = args.qkv_heads();
  for (int done = blockIdx.y * kStride; done < heads; done += gridDim.y * kAtOnce * kStride) {
    const int first = done + threadIdx.x / Transform::kLanes;
    HeadPiece pieces[kAtOnce];
#pragma unroll
    for (int i = 0, head = first; i < kAtOnce; ++i, head += kStride) {
      pieces[i] = Transform::load(args, head < heads ? qkv + head * args.head_dim : nullptr);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0, head = first; i < kAtOnce; ++i, head += kStride) {
      const Pack<T> pack = transform.apply(args, head, pieces[i]);
      if (head < heads && Transform::column() < args.head_dim) put(head, pack);
    }
  }
}

}  // namespace

void store_heads(const Queue& queue, const AttentionArgs& args, const State& state, int tokens) {
  with_head(queue, args.head_dim, [&]<typename T, int kDim>() {
    // With few tokens, the time is that of one thread's work.
    const int shares = ceil_div(args.qkv_heads(), kThreads / HeadTransform<T, kDim>::kLanes);
    if (tokens * shares > queue.gpu.multiprocessors / 2)
      return launch<store_kernel<T, kDim, 3>>(queue, {dim3(tokens), kThreads}, args, state);
    launch<store_kernel<T, kDim, 1>>(queue, {dim3(tokens, shares), kThreads}, args, state);
  });
}

}  // namespace quire::cuda
