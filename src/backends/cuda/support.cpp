#include "backends/cuda/support.h"

#include <bit>
#include <string_view>

#include "backends/cuda/kernels/hopper/attention.h"
#include "backends/cuda/kernels/recurrent.h"
#include "base/error.h"
#include "base/overloaded.h"

namespace quire::cuda {
namespace {

// Attention has a row of blocks for each span, or for each 128 tokens, and a grid has 65,535 rows.
constexpr int kMaxRows = 1 << 15;
constexpr int kMaxTokens = 1 << 21;
constexpr int kMaxPageSize = 1 << 12;

void check_options(const Gpu& gpu, const CompileOptions& options) {
  const StepLimits& limits = options.limits;
  if (options.dtype == DType::f32) {
    throw Error("the CUDA back end does not run float32: use bfloat16 or float16, or the CPU");
  }
  if (options.batch_invariant && !gpu.hopper) {
    throw Error("--batch-invariant needs a Hopper GPU, such as an H100, or the CPU");
  }
  if (!std::has_single_bit<unsigned>(limits.page_size) || limits.page_size > kMaxPageSize) {
    throw Error(
        "the CUDA back end needs a page size (--block-size) that is a power of two up to {}, not "
        "{}",
        kMaxPageSize, limits.page_size);
  }
  if (options.batch_invariant && limits.page_size < kKeyTile) {
    throw Error("--batch-invariant needs a page size (--block-size) of {} or more, not {}",
                kKeyTile, limits.page_size);
  }
  if (limits.rows > kMaxRows || limits.tokens > kMaxTokens) {
    throw Error(
        "the CUDA back end takes at most {} sequences and {} tokens in a step, not {} and {}",
        kMaxRows, kMaxTokens, limits.rows, limits.tokens);
  }
}

void check_size(std::string_view what, int size, int most = 0) {
  if (size % kPack == 0 && (most == 0 || size <= most)) return;
  throw Error("the CUDA back end needs a {} that is a multiple of {}{}, not {}", what, kPack,
              most > 0 ? fmt::format(" up to {}", most) : "", size);
}

void check_attention(const op::Attention& op, const CacheSpec& cache, bool uses_hopper) {
  check_size("head size", cache.head_dim, cache.latent > 0 ? kMaxWideKeys : kMaxWideValues);
  check_size("latent size", cache.latent, kMaxWideValues);
  if (cache.quantization && (is_wide(cache.head_dim, cache.latent) || cache.head_dim % 16 != 0)) {
    throw Error(
        "the CUDA back end has an fp8 cache only for heads whose size is a multiple of 16 up to "
        "{}, and not for latent attention: set --kv-cache-dtype to the model's type",
        kMaxHeadDim);
  }
  if (uses_hopper && !is_wide(cache.head_dim, cache.latent) &&
      op.heads / cache.heads > kTileQueries) {
    throw Error(
        "on this GPU the CUDA back end takes at most {} query heads for each key head, not {}",
        kTileQueries, op.heads / cache.heads);
  }
}

}  // namespace

void refuse_unsupported(const Gpu& gpu, const Program& program, const CompileOptions& options) {
  check_options(gpu, options);
  const Overloaded check_op{
      [&](const op::Attention& op) {
        check_attention(op, program[op.cache], can_map_cache(gpu, options.limits.page_size));
      },
      [&](const op::Normalize& op) {
        if (op.groups > 1)
          check_size("size of normalised groups", program[op.in].width / op.groups);
      },
      [&](const op::HeadLinear& op) {
        const WeightSpec& weight = program[op.weights[0]];
        for (const int size : {op.kept, weight.rows, weight.columns}) check_size("head size", size);
      },
      [&](const op::Convolve& op) {
        check_size("number of convolved channels", program[op.out].width);
      },
      [](const op::Scan& op) {
        check_size("state size", op.key_dim, kMaxScanKeys);
        check_size("recurrent head size", op.value_dim);
      },
      [&](const op::Splice& op) { check_size("hidden size", program[op.out].width); },
      [](const auto&) {},
  };
  for (const Op& op : program.ops) std::visit(check_op, op);
  if (options.media.pages == 0) return;
  for (const CacheSpec& cache : program.caches)
    check_size("head size, with images or sound,", cache.head_dim, kMaxHeadDim);
  CompileOptions own = options;
  own.limits = options.media.step;
  if (program.encoder) refuse_unsupported(gpu, *program.encoder, own);
}

}  // namespace quire::cuda
