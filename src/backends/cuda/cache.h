#pragma once

#include <map>

#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/pages.h"
#include "backends/cuda/kernels/recurrent.h"
#include "backends/cuda/runtime.h"
#include "program/backend.h"

namespace quire::cuda {

// The keys and values of all layers, and the recurrent states. A unit of a page holds one layer, or
// several small ones. It is laid out [unit][page], so that a layer's pages lie together.
class Cache {
 public:
  Cache(const Program& program, const CompileOptions& options);

  const CacheLayout& layout() const { return plan_.layout; }
  size_t page_bytes() const { return plan_.page_bytes(); }
  void allocate(int pages);

  // These hold once it is allocated.
  void locate(CacheId layer, AttentionArgs& args) const;
  StateMemory state_of(ValueId op_output) const;
  PageMemory memory() const { return {memory_, pages_, plan_.units, plan_.unit_bytes}; }

 private:
  std::map<ValueId, int> first_float_;
  CachePlan plan_;
  Arena arena_;
  std::byte* memory_ = nullptr;
  int pages_ = 0;
};

}  // namespace quire::cuda
