#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "serving/quantization_plan.h"
#include "serving/speculation_plan.h"

namespace quire::serving {

// Makes a model's program and its executable, at the start and again after a sleep, for which its
// weights may have been replaced. One thread at a time uses it.
class Reloader {
 public:
  using Tensors = hub::Checkpoint::Tensors;

  struct Recipe {
    models::Config config;
    QuantizationPlan quantization;
    models::Purpose purpose;
    bool is_cache_type_given;
    AdapterOptions adapters;
    SpeculationPlan speculation;
  };

  // All that take weights throw an Error that names the tensor at fault, and then change nothing.
  explicit Reloader(Recipe recipe) : recipe_(std::move(recipe)) {}

  // For weights that have no tensors under a checkpoint's names.
  void take(std::unique_ptr<models::Weights> weights);
  // A whole checkpoint.
  void take(const std::filesystem::path& folder);
  // These replace those of their names, and the rest stay.
  void patch(const Tensors& tensors);

  const models::Model& model() const { return model_; }
  // With the drafter, if there is one. This is what is compiled.
  const models::Model& whole() const { return whole_ ? *whole_ : model_; }
  const models::Weights& weights() const { return *weights_; }

  AdapterLimits adapter_limits() const;
  const CompileOptions& options() const { return options_; }

  // Tells apart programs, and checkpoints by a sample of their weights. It is the same in any
  // process.
  Digest fingerprint() const;
  std::unique_ptr<WeightSource> source() const { return recipe_.speculation.source(*weights_); }

  // How the executable was first made.
  void remember(const CompileOptions& options, int pages, int host_pages);
  void allocate(Executable& executable) const;
  std::unique_ptr<Executable> reload(Backend& backend) const;

 private:
  void build(std::unique_ptr<models::Weights> weights, const Tensors& must_be_used);
  void build(std::string place, Tensors tensors, const Tensors& must_be_used);

  Recipe recipe_;
  Tensors tensors_;
  std::unique_ptr<models::Weights> weights_;
  models::Model model_;  // Fused.
  std::optional<models::Model> whole_;
  CompileOptions options_{};
  int pages_ = 0;
  int host_pages_ = 0;
};

}  // namespace quire::serving
