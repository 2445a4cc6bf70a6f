#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "serving/media/sight.h"
#include "serving/pooling_plan.h"
#include "serving/reloader.h"

namespace quire::serving {

// A checkpoint whose program is built, and whose weights are yet to be read.
struct OpenedModel {
  models::Config config;
  std::optional<PoolingPlan> pooling;
  QuantizationPlan quantization;
  SpeculationPlan speculation;
  std::shared_ptr<Reloader> reloader;
  Sight sight;
};

// Throws an Error that names the file or the option at fault.
OpenedModel open_model(const std::filesystem::path& path, const EngineOptions& options);

}  // namespace quire::serving
