#pragma once

// Whether a checkpoint pools, and how: from its files and the options.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/model.h"
#include "serving/engine_options.h"
#include "serving/pooling_model.h"

namespace quire::serving {

struct PoolingPlan {
  models::Pooling head;
  PoolingModel model;
  std::optional<int> context;  // The default, if the model's own is longer.
  std::vector<std::string> unapplied;
  // What chose the pooling type and the activation, for the log. Empty for a default.
  std::string_view pool_source;
  std::string_view activation_source;

  // Settles what depends on the model that was built with `head`.
  void finish(const models::Config& config, models::Model& built);
};

// Nothing for a model that generates. Throws an Error that names the file or the option at fault.
std::optional<PoolingPlan> plan_pooling(const std::filesystem::path& folder,
                                        const models::Config& config,
                                        const PoolingOptions& options);

}  // namespace quire::serving
