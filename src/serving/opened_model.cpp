#include "serving/opened_model.h"

#include "base/error.h"
#include "base/log.h"
#include "models/gguf/gguf_model.h"
#include "models/vision/vision.h"
#include "serving/model_loader.h"

namespace quire::serving {
namespace {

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

OpenedModel open_model(const std::filesystem::path& path, const EngineOptions& options) {
  const auto gguf = hub::is_gguf(path) ? std::make_shared<const hub::Gguf>(path) : nullptr;
  const models::Config config = read_config(path, gguf.get(), options);
  if (config.has("auto_map")) {
    log::warning(
        "The checkpoint brings code of its own (auto_map). Quire does not run it, and computes the "
        "architecture as transformers defines it");
  }
  std::optional<PoolingPlan> pooling = plan_pooling(path, config, options.pooling);
  const QuantizationPlan quantization(config, options);
  const SpeculationPlan speculation(options);
  const auto load = [&](std::shared_ptr<const models::Vision> vision) {
    models::Purpose purpose = purpose_of(pooling, quantization, options.max_context);
    purpose.vision = std::move(vision);
    auto reloader = std::make_shared<Reloader>(Reloader::Recipe{config, quantization, purpose,
                                                                options.cache_type.has_value(),
                                                                options.adapters, speculation});
    if (options.random_weights) {
      reloader->take(models::random_weights(quantization.stored));
    } else if (gguf) {
      reloader->take(models::gguf_weights(gguf, config));
    } else {
      reloader->take(path);
    }
    return reloader;
  };

  // A checkpoint whose encoder cannot be used still serves text.
  Sight sight;
  std::shared_ptr<Reloader> reloader;
  const bool has_encoder = config.has("vision_config") && !pooling && !gguf;
  if (has_encoder && !options.vision.is_wanted()) {
    sight.lack = "the server was started for text alone";
  } else if (has_encoder) {
    try {
      sight.vision = models::open_vision(config, path, "");
    } catch (const Error& fault) {
      sight.lack = fault.what();
    }
  }
  if (sight.vision) {
    // A fault in the user's settings does stop the start.
    sight.vision = models::open_vision(config, path, options.vision.processor_changes);
    try {
      reloader = load(sight.vision);
    } catch (const Error& fault) {
      sight = {.lack = fault.what()};
    }
  }
  if (!reloader) reloader = load(nullptr);
  if (!sight.lack.empty() && options.vision.is_wanted())
    log::warning("Serving text alone, with no images: {}", sight.lack);
  return {config, std::move(pooling), quantization, speculation, reloader, sight};
}

}  // namespace quire::serving
