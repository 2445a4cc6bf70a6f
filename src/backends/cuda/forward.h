#pragma once

#include <functional>
#include <map>
#include <vector>

#include "backends/cuda/attention_runner.h"
#include "backends/cuda/cache.h"
#include "backends/cuda/features.h"
#include "backends/cuda/linear_runner.h"
#include "backends/cuda/mixture_runner.h"
#include "backends/cuda/peers.h"
#include "program/backend.h"
#include "program/passes.h"

namespace quire::cuda {

// A program bound to device memory: its weights, its activations, its cache and its State.
class Forward {
 public:
  Forward(Program program, const WeightSource& source, const CompileOptions& options,
          const Queue& queue, const Peers& peers = {});
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;

  const Cache& cache() const { return cache_; }
  void allocate_cache(int pages) { cache_.allocate(pages); }

  void load_adapter(int slot, const Adapter& adapter) const { adapters_.load(slot, adapter); }

  const State& state() const { return state_; }
  const Division& division() const { return attention_.division(); }

  // Launches every op for the current step of the State.
  void run(const Shape& shape, const std::function<void()>& after_each = {});

  // Before and after that, in a pipeline. `tokens` leaves out the filler.
  void take_over(int tokens, const Shape& shape) const;
  void hand_on(int tokens) const;

  size_t op_count() const { return program_.model_ops(); }

  // The same for the ops of the program's Drafter, and then its picks.
  void run_drafter(const Shape& shape);
  // Once the drafts of a step of this shape are settled: takes the recurrent states back to them.
  void rewind(const Shape& shape) const;
  const Program& program() const { return program_; }

  const float* logits() const { return static_cast<const float*>(buffer(program_.result)); }

  // For a program that pools, after `run`.
  void send_result(int outputs) const;

  const Features& features() const { return features_; }
  // For an encoder: where its pass goes before `run`, and what follows that.
  const PassArrays& pass() const { return pass_; }
  void keep_result(int outputs, const Features& features) const;

  std::vector<int> experts_used() const { return mixture_.experts_used(); }

 private:
  using Launch = std::function<void(Extent out, const Shape&)>;

  void allocate_activations();
  void* buffer(ValueId id) const { return buffers_[plan_.buffer_of[raw(id)]]; }
  void* buffer(std::optional<ValueId> id) const { return id ? buffer(*id) : nullptr; }
  void run(size_t first, size_t end, const Shape& shape, const std::function<void()>& after_each);

  Launch bind(const op::Embed& op, Weights& weights);
  Launch bind(const op::Normalize& op, Weights& weights);
  Launch bind(const op::Add& op, Weights& weights);
  Launch bind(const op::Activate& op, Weights& weights);
  Launch bind(const op::Slice& op, Weights& weights);
  Launch bind(const op::Join& op, Weights& weights);
  Launch bind(const op::Linear& op, Weights& weights);
  Launch bind(const op::HeadLinear& op, Weights& weights);
  Launch bind(const op::Attention& op, Weights& weights);
  Launch bind(const op::Mixture& op, Weights& weights);
  Launch bind(const op::Convolve& op, Weights& weights);
  Launch bind(const op::Scan& op, Weights& weights);
  Launch bind(const op::SelectOutputs& op, Weights& weights);
  Launch bind(const op::Reduce& op, Weights& weights);
  Launch bind(const op::Gather& op, Weights& weights);
  Launch bind(const op::Splice& op, Weights& weights);
  Launch bind(const op::CrossAttention& op, Weights& weights);
  Launch bind(const op::Input& op, Weights& weights);
  Launch bind(const op::EmbedGrid& op, Weights& weights);
  Launch bind(const op::Unfold& op, Weights& weights);
  Launch bind(const op::Merge& op, Weights& weights);

  // The product of the op that is being bound. It adds the weights to `args`.
  Launch bind_product(const op::Linear& op, LinearArgs args, Weights& weights);
  // Where a recurrent op finds an input when it is run again. `before` gets what puts it there.
  const void* keep(ValueId input, std::vector<Launch>& before);
  AdapterTiles tiles_of(ValueId value, const Shape& shape) const;
  const LinearArgs* linear_at(size_t index, int rows);  // Null for another kind of op.

  Program program_;
  MemoryPlan plan_;
  std::vector<int> readers_;
  StepLimits limits_;
  Queue queue_;
  Arena arena_;
  Cache cache_;
  Features features_;
  PassArrays pass_;
  AttentionRunner attention_;
  State state_;
  LinearRunner linear_;
  AdapterRunner adapters_;
  MixtureRunner mixture_;
  PeerRunner peers_;
  HostWeights host_weights_;
  void* chunks_ = nullptr;  // For scans.
  std::vector<void*> buffers_;
  std::vector<RopeArgs> ropes_;
  std::map<size_t, LinearArgs> linears_;  // By the index of their op.
  std::vector<Launch> launches_;          // One for each op.
  bool speculates_;
  std::map<ValueId, const void*> kept_;
  std::vector<std::function<void(const Queue&, const Shape&)>> replays_;
  const TokenId* draft_vocabulary_ = nullptr;
};

}  // namespace quire::cuda
