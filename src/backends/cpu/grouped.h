#pragma once

#include <array>
#include <span>
#include <vector>

#include "backends/cpu/adapters.h"
#include "backends/cpu/router.h"
#include "backends/cpu/values.h"

namespace quire::cpu {

// Runs the ops that multiply by many matrices at once, and owns the memory that they work in.
class GroupedRunner {
 public:
  // All arguments but the limits must outlive this.
  GroupedRunner(const Program& program, const StepLimits& limits, const Weights& weights,
                const Values& values, Processor& processor, LinearRunner& linear,
                AdapterRunner& adapters);

  size_t bytes() const { return hidden_.bytes() + results_.bytes(); }

  void run(const op::HeadLinear& op, int rows);
  // Takes the adapter's slot of each row, and returns how many distinct experts it used.
  int run(const op::Mixture& op, std::span<const int> adapters);

 private:
  void route(const op::Mixture& op, std::span<const int> adapters);
  void sort_by_expert(const op::Mixture& op, std::span<const int> adapters);

  const Program& program_;
  const Weights& weights_;
  const Values& values_;
  Processor& processor_;
  LinearRunner& linear_;
  AdapterRunner& adapters_;
  Scratch hidden_;
  Scratch results_;
  std::vector<LinearJob> jobs_;
  std::vector<AdaptedJob> expert_jobs_;
  std::vector<std::array<op::Projection, 2>> pairs_;  // Each expert's gate and up.
  std::vector<Router> routers_;                       // For each thread.
  std::vector<Choice> choices_;                       // By token, and then best first.
  // A slot is a row of the experts' products. Each expert's slots lie together.
  std::vector<int> first_slot_;  // By expert, and then the end.
  std::vector<int> slot_of_choice_;
  std::vector<int> token_of_slot_;
  std::vector<int> adapter_of_slot_;
};

}  // namespace quire::cpu
