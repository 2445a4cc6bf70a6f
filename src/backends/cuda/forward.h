#pragma once

#include <functional>
#include <vector>

#include "backends/cuda/batch.h"
#include "backends/cuda/gemm.h"
#include "backends/cuda/kernels/attention.h"
#include "backends/cuda/kernels/linear.h"
#include "backends/cuda/weights.h"
#include "program/backend.h"
#include "program/passes.h"

namespace quire::cuda {

// A program bound to device memory: its weights, its activations and its cache.
class Forward {
 public:
  Forward(Program program, const WeightSource& source, const StepLimits& limits, const Queue& queue,
          const State& state);
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;

  size_t page_bytes() const;
  void allocate_cache(int pages);

  // How many parts of contexts it takes to keep the GPU busy.
  int max_splits() const { return max_splits_; }

  // Launches every op for the current step of the State.
  void run(const Shape& shape);

  const float* logits() const { return static_cast<const float*>(buffer(program_.logits)); }

 private:
  using Launch = std::function<void(Extent out, const Shape&)>;

  void allocate_activations();
  void allocate_split_scratch();
  void* buffer(ValueId id) const { return buffers_[plan_.buffer_of[raw(id)]]; }
  size_t bytes_of(const ValueSpec& value, bool wide) const;
  size_t page_bytes(const CacheSpec& cache) const;

  Launch bind(const op::Embed& op, Weights& weights);
  Launch bind(const op::RmsNorm& op, Weights& weights);
  Launch bind(const op::Add& op, Weights& weights);
  Launch bind(const op::Linear& op, Weights& weights);
  Launch bind(const op::Attention& op, Weights& weights);
  Launch bind(const op::SelectOutputs& op, Weights& weights);

  void linear(const LinearArgs& args);
  void attention(const AttentionArgs& args, const Shape& shape);

  Program program_;
  MemoryPlan plan_;
  StepLimits limits_;
  Queue queue_;
  State state_;
  Arena arena_;
  Gemm gemm_;
  std::vector<void*> buffers_;
  std::vector<RopeArgs> ropes_;
  std::vector<void*> caches_;
  void* normed_ = nullptr;   // The input of a product.
  void* product_ = nullptr;  // A product that still needs its epilogue.
  size_t normed_bytes_ = 0;
  size_t product_bytes_ = 0;
  int max_splits_ = 1;
  SplitScratch split_scratch_{};
  std::vector<Launch> launches_;  // One for each op.
};

}  // namespace quire::cuda
