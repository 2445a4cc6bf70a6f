#include "serving/model_loader.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"
#include "base/log.h"
#include "models/model.h"
#include "program/cost.h"
#include "serving/capacity.h"
#include "serving/opened_model.h"
#include "serving/ranks/launcher.h"

namespace quire::serving {
namespace {

// fp32 is lowered unless it is asked for, as it halves the speed. bf16 keeps its range, but a GPU
// is as fast in fp16, whose three further bits show in a vector.
DType choose_dtype(const models::Config& config, const models::Weights& weights,
                   const Program& program, const DeviceInfo& device) {
  std::optional<DType> saved = models::saved_dtype(config);
  if (!saved) saved = weights.type_of(program.weights.front());
  if (models::overflows_float16(config)) return DType::bf16;
  // Whisper was trained in fp16, which holds its weights exactly.
  if (saved == DType::f32 && program.needs_source()) return DType::f16;
  if (saved == DType::f32 && program.pools && device.accelerator) return DType::f16;
  return saved == DType::f16 ? DType::f16 : DType::bf16;
}

// An embedding table is left out unless it is also the head: a step reads only a few of its rows.
uint64_t step_weight_bytes(const Program& program, DType dtype) {
  const Span one_token{.length = 1, .outputs = 1};
  Cost cost;
  for (const Op& op : program.ops) {
    if (!std::holds_alternative<op::Embed>(op) && !std::holds_alternative<op::Attention>(op))
      cost += cost_of(program, op, {&one_token, 1}, dtype);
  }
  return static_cast<uint64_t>(cost.bytes);
}

class InterruptibleSource final : public WeightSource {
 public:
  InterruptibleSource(const WeightSource& source, const std::function<void()>& interrupt)
      : source_(source), interrupt_(interrupt) {}

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override {
    if (interrupt_) interrupt_();
    source_.read(weight, first_row, type, out);
  }

  QuantizedRows read_quantized(const WeightSpec& weight, Range rows, Range columns) const override {
    if (interrupt_) interrupt_();
    return source_.read_quantized(weight, rows, columns);
  }

 private:
  const WeightSource& source_;
  const std::function<void()>& interrupt_;
};

void settle_types(const EngineOptions& options, const OpenedModel& opened, const DeviceInfo& device,
                  LoadedModel& model) {
  model.dtype = options.dtype.value_or(
      choose_dtype(opened.config, opened.reloader->weights(), model.program, device));
  if (model.dtype == DType::f16 && models::overflows_float16(opened.config)) {
    throw Error("this family's activations outgrow float16: use --dtype bfloat16");
  }
  const DType* cache_dtype =
      options.cache_type ? std::get_if<DType>(&*options.cache_type) : nullptr;
  if (cache_dtype != nullptr && *cache_dtype != model.dtype) {
    throw Error(
        "--kv-cache-dtype {} is not supported with a model that runs in {}; set --dtype to match",
        name_of(*cache_dtype), name_of(model.dtype));
  }
  model.cache_type = cache_type_name(model.program);
  model.step_weight_bytes = step_weight_bytes(model.program, model.dtype);
}

// The store of features that every replica can have.
MediaLimits common_media_limits(const EngineOptions& options, const models::Model& built,
                                const StepLimits& limits, const LoadedModel& model) {
  std::vector<MediaLimits> each;
  each.reserve(model.replicas.size());
  for (const Replica& replica : model.replicas)
    each.push_back(
        choose_media_limits(options, replica.backend->device(), built, limits, model.dtype));
  return std::ranges::min(each, {}, &MediaLimits::pages);
}

// The cache that every replica can have.
CacheSize common_cache_size(const EngineOptions& options, const DeviceInfo& device,
                            const CompileOptions& compiled, const LoadedModel& model) {
  const uint64_t sources = bytes_of_sources(model.program, compiled.media, compiled.dtype);
  std::vector<CacheSize> sizes;
  sizes.reserve(model.replicas.size());
  for (const Replica& replica : model.replicas)
    sizes.push_back(
        choose_cache_size(options, device, compiled.limits, *replica.executable, sources));
  return std::ranges::min(sizes, {}, &CacheSize::pages);
}

std::string describe_devices(const ParallelOptions& parallel, const DeviceInfo& device) {
  if (parallel.ranks() == 1) return device.description;
  const Partition& partition = parallel.partition;
  return fmt::format("{} ranks (tensor {}{}, pipeline {}, data {}), the first on {},",
                     parallel.ranks(), partition.tensor_ranks,
                     partition.whole_experts ? " with whole experts" : "", partition.stages,
                     parallel.replicas, device.description);
}

void log_capacity(const LoadedModel& model) {
  const engine::SchedulerConfig& config = model.scheduler;
  const auto gibibytes = [&](int pages) {
    return static_cast<double>(pages * model.executable().whole_page_bytes()) * 0x1p-30;
  };
  const auto tokens = [&](int pages) {
    return 1.0 * pages * round_up(config.limits.context, config.limits.page_size) /
           static_cast<double>(engine::pages_for_request(config.layout, config.limits));
  };
  log::info("The context is {} tokens, and the cache holds {:.0f} ({:.2f} GiB)",
            config.limits.context, tokens(config.pages), gibibytes(config.pages));
  if (const uint64_t bytes = bytes_of_sources(model.program, config.media, model.dtype)) {
    log::info("The store holds {} encoded windows ({:.2f} GiB)", config.media.pages,
              static_cast<double>(bytes) * 0x1p-30);
  }
  if (config.host_pages > 0) {
    log::info("Host memory holds {:.0f} more ({:.2f} GiB)", tokens(config.host_pages),
              gibibytes(config.host_pages));
  }
}

}  // namespace

LoadedModel load_model(const std::filesystem::path& path, const EngineOptions& options,
                       const std::function<void()>& interrupt) {
  const auto start = std::chrono::steady_clock::now();
  OpenedModel opened = open_model(path, options);
  auto& [config, pooling, quantization, speculation, reloader, sight] = opened;
  models::Model built = reloader->model();
  if (pooling) pooling->finish(config, built);
  LoadedModel model{.program = built.program,
                    .vocab_size = built.program.vocab_size(),
                    .eos_tokens = models::eos_tokens(config),
                    .reloader = reloader};
  if (pooling) model.pooling = std::move(pooling->model);
  if (options.parallel.needs_processes()) {
    model.replicas = start_replicas(path, options, *reloader, interrupt);
  } else {
    model.replicas.push_back({select_backend(options.device, options.cpu)});
  }

  const DeviceInfo device = model.backend().device();
  settle_types(options, opened, device, model);
  if (options.host_weight_bytes && !device.accelerator)
    log::info("--cpu-offload-gb has no effect on the CPU, whose weights are in host memory");
  StepLimits limits = choose_limits(options, device, built);
  const MediaLimits media = common_media_limits(options, built, limits, model);
  model.sight = sight;
  const CompileOptions compile_options{model.dtype,
                                       limits,
                                       options.graphs,
                                       options.batch_invariant,
                                       reloader->adapter_limits(),
                                       speculation.for_backend(),
                                       options.host_weight_bytes.value_or(0),
                                       media};
  const std::unique_ptr<WeightSource> source = reloader->source();
  side_by_side(model.replicas, [&](Replica& replica) {
    replica.executable = replica.backend->compile(
        opened.reloader->whole().program, InterruptibleSource(*source, interrupt), compile_options);
  });

  const CacheSize cache = common_cache_size(options, device, compile_options, model);
  const bool splits_prompts = !model.program.needs_whole_prompts();
  const bool shares_prefixes = options.prefix_caching && splits_prompts;
  const int host_pages = choose_host_pages(options, shares_prefixes, model.executable());
  reloader->remember(compile_options, cache.pages, host_pages);
  side_by_side(model.replicas,
               [&](Replica& replica) { opened.reloader->allocate(*replica.executable); });

  limits.context = cache.context;
  const int stages = options.parallel.partition.stages;
  const bool overlaps = options.overlap_steps.value_or(device.accelerator);
  model.scheduler = {
      .limits = limits,
      .pages = cache.pages,
      .steps_in_flight = std::max(stages, overlaps ? kMaxStepsInFlight : 1),
      .policy = options.policy,
      .prefix_caching = shares_prefixes,
      .chunked_prefill = options.chunked_prefill && splits_prompts,
      .max_chunk = splits_prompts ? options.max_chunk : 0,
      .vocab_size = model.vocab_size,
      .layout = model.executable().cache_layout(),
      .adapter_slots = compile_options.adapters.slots,
      .speculation = speculation.for_engine(reloader->whole(), device),
      .stages = stages,
      .host_pages = host_pages,
      .media = media,
  };

  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  log::info("Loaded {}{} in {} on {} in {:.1f} s", options.model.name,
            options.random_weights ? " with random weights" : "", name_of(model.dtype),
            describe_devices(options.parallel, device), took.count());
  if (quantization.conversion ||
      quantization.stored.method != models::QuantizationSettings::Method::none)
    log::info("The weights take {}", describe_weights(model.program, model.dtype));
  if (model.cache_type != "auto") log::info("The cache is in {}", model.cache_type);
  if (const int drafts = compile_options.speculation.drafts; drafts > 0)
    log::info("Speculating with up to {} draft tokens for a sequence", drafts);
  log_capacity(model);
  return model;
}

}  // namespace quire::serving
