#pragma once

#include <functional>
#include <map>
#include <vector>

#include "backends/cuda/attention_runner.h"
#include "backends/cuda/linear_runner.h"
#include "backends/cuda/weights.h"
#include "program/backend.h"
#include "program/passes.h"

namespace quire::cuda {

// A program bound to device memory: its weights, its activations, its cache and its State.
class Forward {
 public:
  Forward(Program program, const WeightSource& source, const CompileOptions& options,
          const Queue& queue);
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;

  size_t page_bytes() const;
  void allocate_cache(int pages);

  const State& state() const { return state_; }
  const Division& division() const { return attention_.division(); }

  // Launches every op for the current step of the State.
  void run(const Shape& shape, const std::function<void()>& after_each = {});

  size_t op_count() const { return launches_.size(); }

  const float* logits() const { return static_cast<const float*>(buffer(program_.logits)); }

 private:
  using Launch = std::function<void(Extent out, const Shape&)>;

  void allocate_activations();
  void* buffer(ValueId id) const { return buffers_[plan_.buffer_of[raw(id)]]; }
  int max_rows(const ValueSpec& value) const;
  size_t page_bytes(const CacheSpec& cache) const;

  Launch bind(const op::Embed& op, Weights& weights);
  Launch bind(const op::RmsNorm& op, Weights& weights);
  Launch bind(const op::Add& op, Weights& weights);
  Launch bind(const op::Linear& op, Weights& weights);
  Launch bind(const op::Attention& op, Weights& weights);
  Launch bind(const op::SelectOutputs& op, Weights& weights);

  void linear(size_t index, int rows);

  Program program_;
  MemoryPlan plan_;
  StepLimits limits_;
  Queue queue_;
  Arena arena_;
  AttentionRunner attention_;
  State state_;
  LinearRunner linear_;
  std::vector<void*> buffers_;
  std::vector<RopeArgs> ropes_;
  std::vector<void*> caches_;
  int pages_ = 0;
  std::map<size_t, LinearArgs> linears_;  // By the index of their op.
  std::vector<Launch> launches_;          // One for each op.
};

}  // namespace quire::cuda
