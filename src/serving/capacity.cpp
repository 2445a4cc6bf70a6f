#include "serving/capacity.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/rounding.h"

namespace quire::serving {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30;

// Scoring a prompt advances by this many tokens a step, or by the number of rows if that is more.
constexpr int min_outputs(const DeviceInfo& device) { return device.accelerator ? 256 : 128; }

// Far more than any real model's cache has, and few enough to keep the books for.
constexpr uint64_t kMaxPages = 1 << 22;

int choose_context(const EngineOptions& options, int model_context) {
  const int context = options.max_context.value_or(model_context);
  if (context <= model_context) return context;
  if (!options.allow_long_context) {
    throw Error(
        "--max-model-len is {}, but the model was made for {} tokens. Beyond that its answers "
        "degrade; set VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 to allow it",
        context, model_context);
  }
  log::warning("--max-model-len is {}, beyond the model's own limit of {}", context, model_context);
  return context;
}

uint64_t affordable_pages(const EngineOptions& options, const DeviceInfo& device,
                          const Executable& executable) {
  if (options.cache_pages) return *options.cache_pages;
  // A GPU is usually Quire's alone. The host's memory is shared with everything else.
  const double share = options.memory_share.value_or(device.accelerator ? 0.92 : 0.5);
  uint64_t bytes = options.cache_bytes ? *options.cache_bytes : executable.cache_budget(share);
  if (!device.accelerator && !options.cache_bytes && !options.memory_share) {
    // Weights that fill most of the host still get a cache to work with.
    bytes = std::max<uint64_t>(bytes, std::min<uint64_t>(4 * kGiB, executable.cache_budget(0.92)));
  }
  return bytes / executable.page_bytes();
}

}  // namespace

StepLimits choose_limits(const EngineOptions& options, const DeviceInfo& device,
                         int model_context) {
  // An A100 has the memory for long steps, but not the arithmetic.
  const bool large = device.accelerator && device.memory_bytes >= 70 * kGiB &&
                     device.description.find("A100") == std::string::npos;
  const int usual_rows = large ? 1024 : device.accelerator ? 256 : 128;
  const int usual_tokens = device.step_tokens.value_or(!large                              ? 2048
                                                       : device.memory_bytes >= 160 * kGiB ? 16384
                                                                                           : 8192);

  StepLimits limits{.context = choose_context(options, model_context),
                    .page_size = options.page_size.value_or(device.page_size)};
  const int least_tokens = options.chunked_prefill ? 1 : limits.context;
  limits.tokens = options.max_step_tokens.value_or(
      std::max({usual_tokens, least_tokens, options.max_sequences.value_or(0)}));
  if (limits.tokens < least_tokens) {
    throw Error(
        "without chunked prefill, --max-num-batched-tokens ({}) must cover --max-model-len ({})",
        limits.tokens, limits.context);
  }
  limits.rows = std::min(options.max_sequences.value_or(usual_rows), limits.tokens);
  limits.outputs = std::clamp(min_outputs(device), limits.rows, limits.tokens);
  return limits;
}

CacheSize choose_cache_size(const EngineOptions& options, const DeviceInfo& device,
                            const StepLimits& limits, const Executable& executable) {
  const uint64_t pages = std::min(affordable_pages(options, device, executable), kMaxPages);
  const auto gibibytes = [&](uint64_t count) {
    return static_cast<double>(count * executable.page_bytes()) / kGiB;
  };
  // The host would grant more than it has, and kill the process once the cache had filled.
  const bool fixed_on_host = !device.accelerator && (options.cache_bytes || options.cache_pages);
  const uint64_t most =
      fixed_on_host ? executable.cache_budget(1) / executable.page_bytes() : pages;
  if (pages > most) {
    throw Error(
        "a cache of {:.3g} GiB was asked for, but there is memory for {:.3g} GiB: lower "
        "--kv-cache-memory-bytes, "
        "--num-gpu-blocks-override or VLLM_CPU_KVCACHE_SPACE",
        gibibytes(pages), gibibytes(most));
  }

  const auto fitting =
      static_cast<int>(std::min<uint64_t>(pages * limits.page_size, limits.context));
  if (fitting == limits.context) return {static_cast<int>(pages), fitting};

  const std::string shortage = fmt::format(
      "a context of {} tokens needs {:.3g} GiB of cache, and there is {:.3g} GiB", limits.context,
      gibibytes(ceil_div(limits.context, limits.page_size)), gibibytes(pages));
  constexpr std::string_view kMoreMemory =
      "raise --gpu-memory-utilization or --kv-cache-memory-bytes, or lower "
      "--max-num-batched-tokens";
  if (fitting == 0) throw Error("there is no memory left for the cache: {}", kMoreMemory);
  if (options.max_context) {
    throw Error("{}: lower --max-model-len to {}, or {}", shortage, fitting, kMoreMemory);
  }
  log::warning("Limiting the context to {} tokens: {}", fitting, shortage);
  return {static_cast<int>(pages), fitting};
}

}  // namespace quire::serving
