#pragma once

#include <vector>

#include "backends/cuda/adapter_runner.h"

namespace quire::cuda {

// All of a Mixture but the product of its router.
struct MixtureArgs {
  const void* in;
  NormArgs norm;
  RoutingArgs routing;
  LinearArgs up;
  LinearArgs down;
  AdaptedProduct adapted_up;
  AdaptedProduct adapted_down;
  const void* residual;
  void* out;
};

// Runs Mixture ops with no word to the host, and owns the memory that they work in.
class MixtureRunner {
 public:
  MixtureRunner(const Queue& queue, const Program& program, const StepLimits& limits,
                AdapterRunner& adapters);

  // Where a router puts its logits.
  float* logits() const { return logits_; }

  // The caller fills in `in`, `residual` and `out`.
  MixtureArgs bind(const Program& program, const op::Mixture& op, Weights& weights);

  void run(MixtureArgs args, int rows, AdapterTiles tokens) const;

  // For each op, in the last step that ran it.
  std::vector<int> experts_used() const;

 private:
  void multiply(LinearArgs args, Groups groups, bool tiled) const;

  Queue queue_;
  AdapterRunner& adapters_;
  int most_rows_;
  Arena arena_;
  int bound_ = 0;
  float* logits_ = nullptr;
  Choice* choices_ = nullptr;
  int* loads_ = nullptr;
  int* used_ = nullptr;
  Groups groups_{};
  void* normed_ = nullptr;
  void* slots_ = nullptr;  // The inputs of the experts, and then their results.
  void* hidden_ = nullptr;
  void* staged_ = nullptr;  // The inputs of a product, in its order or in fp8.
  float* token_scales_ = nullptr;
  float* slot_scales_ = nullptr;
};

}  // namespace quire::cuda
