#pragma once

#include "backends/cuda/batch.h"
#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/runtime.h"
#include "program/backend.h"

namespace quire::cuda {

// Runs Attention ops, with the kernels that suit the GPU, the page size and the step.
class AttentionRunner {
 public:
  AttentionRunner(const Queue& queue, const Program& program, const CompileOptions& options);

  // What the steps must follow.
  const Division& division() const { return division_; }

  void run(const AttentionArgs& args, const State& state, const Shape& shape) const;
  // Enough for queries that need no norm and no rotation, and keys that are stored already.
  void attend(const AttentionArgs& args, const State& state, const Shape& shape) const;

 private:
  void run_wide(const AttentionArgs& args, const State& state, const Shape& shape) const;

  Queue queue_;
  bool uses_hopper_;
  Division division_;
  Arena arena_;
  SplitScratch scratch_{};
};

}  // namespace quire::cuda
