// Merges the splits of contexts in a kernel of its own, where all heads go side by side.

#include "backends/cuda/kernels/heads.cuh"
#include "backends/cuda/kernels/partial.cuh"

namespace quire::cuda {
namespace {

constexpr int kThreads = kMaxWideValues / 4;

template <typename T, int kDim>
__global__ void merge_kernel(const __grid_constant__ AttentionArgs args, State state,
                             const float* partials) {
  using Result = Partial<kDim>;
  release_next();
  const DecodePart part = state.parts[blockIdx.z];
  const int token = blockIdx.y;
  const bool merges = part.leads_splits() && token < part.length;
  if (merges || blockIdx.z == 0) await_previous();
  const int column = threadIdx.x * 4;
  const int head = blockIdx.x * blockDim.y + threadIdx.y;
  if (!merges || column >= args.value_dim() || head >= args.heads) return;
  Result::merge(partials + ((part.first_partial + token) * args.heads + head) * Result::kPitch,
                column, part.splits, part.length * args.heads * Result::kPitch)
      .template finish<T>(args, part.token + token, head, column);
}

}  // namespace

void merge_splits(const Queue& queue, const AttentionArgs& args, const State& state,
                  SplitScratch scratch, int parts, int part_tokens) {
  const auto run = [&]<typename T, int kDim>() {
    const dim3 threads(kDim / 4, kThreads / (kDim / 4));
    const dim3 blocks(ceil_div(args.heads, static_cast<int>(threads.y)), part_tokens, parts);
    launch<merge_kernel<T, kDim>>(queue, {blocks, threads}, args, state, scratch.partials);
  };
  if (!is_wide(args.head_dim, args.latent_dim)) return with_head(queue, args.head_dim, run);
  with_type(queue, [&]<typename T>() { run.template operator()<T, kMaxWideValues>(); });
}

}  // namespace quire::cuda
