#pragma once

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/media.h"
#include "backends/cuda/runtime.h"
#include "program/backend.h"

namespace quire::cuda {

// The store of an encoder's results: plain rows, or a cache if the program attends over them.
class Features {
 public:
  Features(const Program& program, const CompileOptions& options);

  const FeatureMemory& memory() const { return memory_; }

  // For attention over sources: where a layer's cache is, and the State in which each source is a
  // row, with fixed pages.
  void locate(int layer, AttentionArgs& args) const;
  State across(State state) const;

 private:
  Arena arena_;
  FeatureMemory memory_;
  Rows sources_{};
  int pages_ = 0;
};

}  // namespace quire::cuda
