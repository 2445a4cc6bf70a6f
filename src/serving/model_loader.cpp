#include "serving/model_loader.h"

#include <chrono>

#include "base/error.h"
#include "base/log.h"
#include "models/gguf/gguf_model.h"
#include "models/model.h"
#include "program/cost.h"
#include "serving/capacity.h"
#include "serving/pooling_plan.h"
#include "serving/reloader.h"

namespace quire::serving {
namespace {

// fp32 is lowered unless it is asked for, as it halves the speed. bf16 keeps its range, but a GPU
// is as fast in fp16, whose three further bits show in a vector.
DType choose_dtype(const models::Config& config, const models::Weights& weights,
                   const Program& program, const DeviceInfo& device) {
  std::optional<DType> saved = models::saved_dtype(config);
  if (!saved) saved = weights.type_of(program.weights.front());
  if (models::overflows_float16(config)) return DType::bf16;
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

models::Purpose purpose_of(const std::optional<PoolingPlan>& pooling,
                           const QuantizationPlan& quantization, std::optional<int> context) {
  return {pooling ? std::optional(pooling->head) : std::nullopt, context, quantization.cache};
}

// `gguf` is null for a folder.
models::Config read_config(const std::filesystem::path& path, const hub::Gguf* gguf,
                           const EngineOptions& options) {
  const std::string& overrides = options.config_overrides;
  if (options.config_source.empty()) {
    return gguf != nullptr ? models::gguf_config(*gguf, overrides)
                           : models::Config::read(path / "config.json", overrides);
  }
  const hub::ModelReference source{
      .name = options.config_source, .cache = options.model.cache, .token = options.model.token};
  const std::filesystem::path file = hub::resolve(source, hub::Files::text) / "config.json";
  return gguf != nullptr ? models::gguf_config(*gguf, file, overrides)
                         : models::Config::read(file, overrides);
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

  QuantizedRows read_quantized(const WeightSpec& weight, int first_row, int rows) const override {
    if (interrupt_) interrupt_();
    return source_.read_quantized(weight, first_row, rows);
  }

 private:
  const WeightSource& source_;
  const std::function<void()>& interrupt_;
};

}  // namespace

std::filesystem::path locate_model(const EngineOptions& options) {
  const auto refuse_unsupported = [&](const std::filesystem::path& folder) {
    const models::Config config = read_config(folder, nullptr, options);
    models::build_model(
        config, *models::random_weights(),
        purpose_of(plan_pooling(folder, config, options.pooling), {config, options}, {}));
  };
  using enum hub::Files;
  const hub::Files files = options.random_weights ? text : options.needs_gguf ? gguf : all;
  return hub::resolve(options.model, files, refuse_unsupported);
}

LoadedModel load_model(const std::filesystem::path& path, const EngineOptions& options,
                       const std::function<void()>& interrupt) {
  const auto start = std::chrono::steady_clock::now();
  const auto gguf = hub::is_gguf(path) ? std::make_shared<const hub::Gguf>(path) : nullptr;
  const models::Config config = read_config(path, gguf.get(), options);
  if (config.has("auto_map")) {
    log::warning(
        "The checkpoint brings code of its own (auto_map). Quire does not run it, and computes the "
        "architecture as transformers defines it");
  }
  std::optional<PoolingPlan> pooling = plan_pooling(path, config, options.pooling);
  const QuantizationPlan quantization(config, options);
  const models::Purpose purpose = purpose_of(pooling, quantization, options.max_context);
  const SpeculationPlan speculation(options);
  const auto reloader = std::make_shared<Reloader>(Reloader::Recipe{config, quantization, purpose,
                                                                    options.cache_type.has_value(),
                                                                    options.adapters, speculation});
  if (options.random_weights) {
    reloader->take(models::random_weights(quantization.stored));
  } else if (gguf) {
    reloader->take(models::gguf_weights(gguf, config));
  } else {
    reloader->take(path);
  }
  const models::Weights& weights = reloader->weights();
  models::Model built = reloader->model();
  if (pooling) pooling->finish(config, built);
  const Program& program = built.program;

  LoadedModel model{.backend = select_backend(options.device, options.cpu),
                    .program = program,
                    .vocab_size = program.vocab_size(),
                    .eos_tokens = models::eos_tokens(config)};
  if (pooling) model.pooling = std::move(pooling->model);
  const DeviceInfo device = model.backend->device();
  model.dtype = options.dtype.value_or(choose_dtype(config, weights, program, device));
  if (model.dtype == DType::f16 && models::overflows_float16(config)) {
    throw Error("this family's activations outgrow float16: use --dtype bfloat16");
  }
  const DType* cache_dtype =
      options.cache_type ? std::get_if<DType>(&*options.cache_type) : nullptr;
  if (cache_dtype != nullptr && *cache_dtype != model.dtype) {
    throw Error(
        "--kv-cache-dtype {} is not supported with a model that runs in {}; set --dtype to match",
        name_of(*cache_dtype), name_of(model.dtype));
  }
  model.cache_type = cache_type_name(program);
  model.step_weight_bytes = step_weight_bytes(program, model.dtype);
  StepLimits limits = choose_limits(options, device, built);
  const CompileOptions compile_options{model.dtype,
                                       limits,
                                       options.graphs,
                                       options.batch_invariant,
                                       reloader->adapter_limits(),
                                       speculation.for_backend()};
  model.executable = model.backend->compile(
      reloader->whole().program, InterruptibleSource(*speculation.source(weights), interrupt),
      compile_options);

  const CacheSize cache = choose_cache_size(options, device, limits, *model.executable);
  model.executable->allocate_cache(cache.pages);
  const bool splits_prompts = !program.needs_whole_prompts();
  reloader->remember(*model.backend, compile_options, cache.pages);
  model.reloader = reloader;
  limits.context = cache.context;
  model.scheduler = {
      .limits = limits,
      .pages = cache.pages,
      .steps_in_flight = options.overlap_steps.value_or(device.accelerator) ? kMaxStepsInFlight : 1,
      .policy = options.policy,
      .prefix_caching = options.prefix_caching && splits_prompts,
      .chunked_prefill = options.chunked_prefill && splits_prompts,
      .max_chunk = splits_prompts ? options.max_chunk : 0,
      .vocab_size = model.vocab_size,
      .layout = model.executable->cache_layout(),
      .adapter_slots = compile_options.adapters.slots,
      .speculation = speculation.for_engine(reloader->whole(), device),
  };

  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  log::info("Loaded {}{} in {} on {} in {:.1f} s", options.model.name,
            options.random_weights ? " with random weights" : "", name_of(model.dtype),
            device.description, took.count());
  if (quantization.conversion ||
      quantization.stored.method != models::QuantizationSettings::Method::none)
    log::info("The weights take {}", describe_weights(model.program, model.dtype));
  if (model.cache_type != "auto") log::info("The cache is in {}", model.cache_type);
  if (const int drafts = compile_options.speculation.drafts; drafts > 0)
    log::info("Speculating with up to {} draft tokens for a sequence", drafts);
  const double requests =
      1.0 * cache.pages /
      static_cast<double>(engine::pages_for_request(model.scheduler.layout, limits));
  log::info("The context is {} tokens, and the cache holds {:.0f} ({:.2f} GiB)", limits.context,
            requests * round_up(limits.context, limits.page_size),
            static_cast<double>(cache.pages * model.executable->page_bytes()) * 0x1p-30);
  return model;
}

}  // namespace quire::serving
