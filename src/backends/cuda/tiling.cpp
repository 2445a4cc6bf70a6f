#include "backends/cuda/tiling.h"

#include <algorithm>
#include <cmath>

namespace quire::cuda {
namespace {

constexpr int kMaxProductSplits = 8;

// In microseconds, less what all tilings share. The constants are fitted to the times that
// tests/backends/cuda/time_tilings.cpp gives on an H100.
double estimate(const Gpu& gpu, const LinearArgs& args, const Tiling& tiling) {
  const double tasks = tiling.tasks(args);
  const double waves = std::ceil(tasks / gpu.multiprocessors);
  const int steps = tiling.split_steps(args);
  const double weight_bytes = args.is_quantized() ? args.bands.scheme.bits_per_weight() / 8 : 2;
  const int input_bytes = args.rounding.is_on() ? 1 : 2;
  const double step_bytes =
      (tiling.groups * kGroupRows * weight_bytes + tiling.tokens * input_bytes) *
      step_columns(args);
  const double rereading = tiling.token_tiles(args) > 1 ? 1.32 : 1;
  const bool unpacks = args.unpacks();
  // A lone group leaves the tensor cores idle while it rescales its sums.
  const bool rescales = args.rounding.is_on() && args.bands.scheme.scaling != Scaling::row;
  const double turns = rescales && tiling.groups == 1 ? 1.5 : tiling.groups;

  const double arithmetic = waves * steps * (unpacks ? 2 : 1) *
                            std::max(unpacks ? 0.14 : 0.12, 1e-3 * turns * (tiling.tokens + 13));
  const double cache = tasks * steps * step_bytes / 12e6;
  const double memory = rereading * weight_bytes * args.inputs * args.product_width() / 3.1e6;
  // They overlap, though not perfectly.
  const double loop =
      std::pow(std::pow(arithmetic, 4) + std::pow(cache, 4) + std::pow(memory, 4), 0.25);
  const double ends = tiling.groups * (0.26 + 0.007 * waves * tiling.tokens);
  if (tiling.splits == 1) return loop + ends;

  // A norm follows a residual, so there the kernel that adds up the splits is no extra one.
  const double extra_kernel = args.epilogue.residual == nullptr ? 0.58 : 0;
  return loop + ends + extra_kernel + 1.2e-6 * tiling.splits * args.rows * args.outputs;
}

}  // namespace

std::vector<Tiling> possible_tilings(const Gpu& gpu, const LinearArgs& args, bool may_split) {
  const bool splits = may_split && !args.epilogue.gated && !args.epilogue.wide;
  const int most_splits = splits ? kMaxProductSplits : 1;
  std::vector<Tiling> tilings;
  for (const int tokens : kTileTokens) {
    if (!has_tile(args, tokens)) continue;
    for (int groups = 1; groups <= kMaxGroups; ++groups) {
      Tiling tiling{tokens, groups};
      do {
        const int before_last = (tiling.splits - 1) * tiling.split_steps(args) * step_columns(args);
        if (before_last < args.inputs) tilings.push_back(tiling);
      } while (++tiling.splits <= most_splits && tiling.tasks(args) <= gpu.multiprocessors);
    }
    if (tokens >= args.rows) break;
  }
  return tilings;
}

Tiling choose_tiling(const Gpu& gpu, const LinearArgs& args, bool may_split) {
  return std::ranges::min(possible_tilings(gpu, args, may_split), {},
                          [&](const Tiling& tiling) { return estimate(gpu, args, tiling); });
}

void run_tiling(const Queue& queue, const LinearArgs& args, const Tiling& tiling, float* partials,
                NextInputs next) {
  const auto multiply = args.rounding.is_on() ? tiled_fp8
                        : args.is_quantized() ? tiled_bands
                                              : tiled_linear;
  if (tiling.splits == 1) return multiply(queue, args, tiling);
  LinearArgs partial = args;
  partial.epilogue = {.wide = true};
  partial.out = partials;
  multiply(queue, partial, tiling);
  finish_splits(queue, {args.rows, args.outputs}, {partials, tiling.splits}, args.epilogue,
                args.out, next);
}

}  // namespace quire::cuda
