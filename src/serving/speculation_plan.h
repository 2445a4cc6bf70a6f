#pragma once

#include <memory>
#include <optional>

#include "models/drafting.h"
#include "serving/engine_options.h"

namespace quire::serving {

// The proposer that the options ask for, with its checkpoint if it has one.
class SpeculationPlan {
 public:
  // Downloads what is missing. Throws an Error that names the option or the file at fault.
  explicit SpeculationPlan(const EngineOptions& options);

  // The model's program with the drafter's, fused, if there is a drafter.
  std::optional<models::Model> add_drafter(const Program& target, const models::Config& config,
                                           const models::Weights& weights,
                                           const models::Purpose& purpose) const;

  // Of that program. `weights` must outlive the result.
  std::unique_ptr<WeightSource> source(const WeightSource& weights) const;

  Speculation for_backend() const;
  engine::SpeculationConfig for_engine(const models::Model& whole, const DeviceInfo& device) const;

 private:
  void open_checkpoint(const EngineOptions& options);

  SpeculationOptions options_;
  std::optional<models::DraftKind> kind_;
  std::optional<models::Config> config_;
  std::shared_ptr<const models::Weights> weights_;
};

}  // namespace quire::serving
