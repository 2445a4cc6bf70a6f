#include "serving/capacity.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace quire::serving {
namespace {

constexpr uint64_t kGiB = uint64_t{1} << 30;

// Scoring a prompt advances by this many tokens a step, or by the number of rows if that is more.
constexpr int min_outputs(const DeviceInfo& device) { return device.accelerator ? 256 : 128; }

// Far more than any real model's cache has, and few enough to keep the books for.
constexpr uint64_t kMaxPages = 1 << 22;

int choose_context(const EngineOptions& options, const models::Model& model) {
  const int context = options.max_context.value_or(model.usual_context.value_or(model.context));
  if (context <= model.context) return context;
  if (!model.can_exceed_context) {
    throw Error("--max-model-len is {}, but the model has embeddings for only {} positions",
                context, model.context);
  }
  if (!options.allow_long_context) {
    throw Error(
        "--max-model-len is {}, but the model was made for {} tokens. Beyond that its answers "
        "degrade; set VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 to allow it",
        context, model.context);
  }
  log::warning("--max-model-len is {}, beyond the model's own limit of {}", context, model.context);
  return context;
}

// The longest context, up to that of the limits, for which one request fits.
int fitting_context(const CacheLayout& layout, StepLimits limits, uint64_t pages) {
  int fits = 0;
  for (int most = limits.context; fits < most;) {
    limits.context = most - (most - fits) / 2;
    if (std::cmp_less_equal(engine::pages_for_request(layout, limits), pages)) {
      fits = limits.context;
    } else {
      most = limits.context - 1;
    }
  }
  return fits;
}

// A GPU is usually Quire's alone. The host's memory is shared with everything else.
double memory_share(const EngineOptions& options, const DeviceInfo& device) {
  return options.memory_share.value_or(device.accelerator ? 0.92 : 0.5);
}

uint64_t bytes_beside_weights(const EngineOptions& options, const DeviceInfo& device,
                              const Program& program, DType dtype) {
  double left = std::min(memory_share(options, device) * static_cast<double>(device.memory_bytes),
                         static_cast<double>(device.free_bytes));
  for (const WeightSpec& weight : program.all_weights()) left -= weight.bytes(dtype);
  return static_cast<uint64_t>(std::max(left, 0.0));
}

uint64_t affordable_pages(const EngineOptions& options, const DeviceInfo& device,
                          const Executable& executable, uint64_t source_bytes) {
  if (options.cache_pages) return *options.cache_pages;
  if (const std::optional<uint64_t> all = options.cache_bytes)
    return (*all - std::min(*all, source_bytes)) / executable.page_bytes();
  uint64_t bytes = executable.cache_budget(memory_share(options, device));
  if (!device.accelerator && !options.memory_share) {
    // Weights that fill most of the host still get a cache to work with.
    bytes = std::max<uint64_t>(bytes, std::min<uint64_t>(4 * kGiB, executable.cache_budget(0.92)));
  }
  // The host counts the sources of other replicas as free until they are first written.
  if (!device.accelerator && source_bytes > 0) bytes = std::min(bytes, source_bytes);
  return bytes / executable.page_bytes();
}

}  // namespace

StepLimits choose_limits(const EngineOptions& options, const DeviceInfo& device,
                         const models::Model& model) {
  StepLimits limits{.context = choose_context(options, model),
                    .page_size = options.page_size.value_or(device.page_size)};
  const bool whole = model.program.needs_whole_prompts();
  const int least_tokens = options.chunked_prefill && !whole ? 1 : limits.context;
  limits.tokens = options.max_step_tokens.value_or(
      std::max({device.step_tokens, least_tokens, options.max_sequences.value_or(0)}));
  if (limits.tokens < least_tokens) {
    throw Error("{}, --max-num-batched-tokens ({}) must cover --max-model-len ({})",
                whole ? "as this model takes each prompt whole" : "without chunked prefill",
                limits.tokens, limits.context);
  }
  limits.rows = std::min(options.max_sequences.value_or(device.step_rows), limits.tokens);
  // Without room beside the sequences that decode, an image would wait until they have all ended.
  const int with_image = model.items.attends_both_ways ? model.items.features + limits.rows : 0;
  if (limits.tokens < with_image) {
    log::warning("Raising --max-num-batched-tokens to {}, as a step takes an image whole",
                 with_image);
    limits.tokens = with_image;
  }
  // A vector is far smaller than a row of logits.
  limits.outputs = model.program.pools
                       ? limits.tokens
                       : std::clamp(min_outputs(device), limits.rows, limits.tokens);
  limits.outputs = std::max(limits.outputs, with_image);
  return limits;
}

MediaLimits choose_media_limits(const EngineOptions& options, const DeviceInfo& device,
                                const models::Model& model, const StepLimits& limits, DType dtype) {
  constexpr int kPageRows = 16;
  constexpr int kMostItems = 64;
  constexpr int kKeptFeatures = 1 << 14;
  if (!model.program.encoder) return {};
  const models::ItemBounds& item = model.items;
  const int features = item.is_one_size ? item.features : std::min(item.features, limits.context);
  const auto patches = static_cast<int>(int64_t{item.patches} * features / item.features);
  const int tokens = std::max(patches, limits.tokens);
  const StepLimits step{.rows = kMostItems,
                        .tokens = tokens,
                        .outputs = static_cast<int>(int64_t{tokens} * features / patches),
                        .context = patches,
                        .page_size = device.page_size};
  if (!model.program.needs_source())
    return {step, ceil_div(std::max({features, limits.tokens, kKeptFeatures}), kPageRows),
            kPageRows};

  // Each running sequence needs a source, which is far larger than the rest of its cache.
  MediaLimits media{step, 1, round_up(features, kPageRows)};
  const uint64_t bytes =
      options.cache_bytes.value_or(bytes_beside_weights(options, device, model.program, dtype)) / 2;
  const uint64_t fitting = bytes / bytes_of_sources(model.program, media, dtype);
  media.pages = static_cast<int>(std::clamp<uint64_t>(fitting, 1, limits.rows));
  return media;
}

uint64_t bytes_of_sources(const Program& program, const MediaLimits& media, DType dtype) {
  if (!program.needs_source()) return 0;
  const Program& encoder = *program.encoder;
  return size_of(dtype) * media.pages * media.page_rows * encoder[encoder.result].width;
}

CacheSize choose_cache_size(const EngineOptions& options, const DeviceInfo& device,
                            const StepLimits& limits, const Executable& executable,
                            uint64_t source_bytes) {
  const uint64_t pages =
      std::min(affordable_pages(options, device, executable, source_bytes), kMaxPages);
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

  const CacheLayout layout = executable.cache_layout();
  const int fitting = fitting_context(layout, limits, pages);
  if (fitting == limits.context) return {static_cast<int>(pages), fitting};

  const std::string shortage = fmt::format(
      "a context of {} tokens needs {:.3g} GiB of cache, and there is {:.3g} GiB", limits.context,
      gibibytes(engine::pages_for_request(layout, limits)), gibibytes(pages));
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

int choose_host_pages(const EngineOptions& options, bool shares_prefixes,
                      const Executable& executable) {
  if (!options.host_cache_bytes) return 0;
  if (!shares_prefixes) {
    throw Error("--kv-offloading-size needs prefix caching, which {}",
                options.prefix_caching ? "this model cannot have" : "is off");
  }
  const uint64_t pages = *options.host_cache_bytes / executable.whole_page_bytes();
  if (pages == 0)
    throw Error("--kv-offloading-size is less than one block of {} bytes",
                executable.whole_page_bytes());
  return static_cast<int>(std::min(pages, kMaxPages));
}

}  // namespace quire::serving
