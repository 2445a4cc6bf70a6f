#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/attention.h"
#include "backends/cpu/features.h"
#include "backends/cpu/grouped.h"
#include "backends/cpu/peers.h"
#include "backends/cpu/recurrent.h"

namespace quire::cpu {

// A program bound to memory: its weights, its activations and its cache.
class Forward {
 public:
  // Takes no memory yet. The processor must outlive this.
  Forward(Program program, const CompileOptions& options, Processor& processor,
          std::shared_ptr<Peers> peers = nullptr);
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;

  const Program& program() const { return program_; }
  Weights& weights() { return weights_; }
  const Weights& weights() const { return weights_; }
  AdapterRunner& adapters() { return adapters_; }
  Cache& cache() { return cache_; }
  const Cache& cache() const { return cache_; }
  Features& features() { return features_; }
  size_t buffer_bytes() const {
    return values_.bytes() + linear_.bytes() + adapters_.bytes() + grouped_.bytes() +
           features_.bytes();
  }

  // The result has a row for each output.
  const Matrix& run(const Batch& batch, const std::function<void()>& after_each_op);

  // The same for the ops of the program's Drafter.
  const Matrix& run_drafter(const Batch& batch);
  const Matrix& value(ValueId id) const { return values_[id]; }
  // Takes the recurrent states back to the drafts that the batch's rows have accepted.
  void rewind(Batch batch);

  const std::vector<int>& experts_used() const { return experts_used_; }

 private:
  const std::vector<int>& adapters_of(ValueId value, const Batch& batch) const;
  int rows_of(ValueId value, const Batch& batch) const;

  // Calls `fill(row, out)` for each row of a value.
  template <typename Fill>
  void fill_rows(ValueId value, const Batch& batch, const Fill& fill) {
    const Matrix& out = values_[value];
    processor_.for_each_row(rows_of(value, batch), out.width,
                            [&](int row) { fill(row, out[row]); });
  }

  void run(std::span<const Op> ops, const Batch& batch, const std::function<void()>& after_each_op);
  void run(const op::Embed& op, const Batch& batch);
  void run(const op::Normalize& op, const Batch& batch);
  void run(const op::Add& op, const Batch& batch);
  void run(const op::Activate& op, const Batch& batch);
  void run(const op::Slice& op, const Batch& batch);
  void run(const op::Join& op, const Batch& batch);
  void run(const op::Linear& op, const Batch& batch);
  void run(const op::HeadLinear& op, const Batch& batch);
  void run(const op::Attention& op, const Batch& batch);
  void run(const op::Mixture& op, const Batch& batch);
  void run(const op::Convolve& op, const Batch& batch) { recurrent_.run(op, batch, cache_); }
  void run(const op::Scan& op, const Batch& batch) { recurrent_.run(op, batch, cache_); }
  void run(const op::SelectOutputs& op, const Batch& batch);
  void run(const op::Reduce& op, const Batch& batch);
  void run(const op::Gather& op, const Batch& batch);
  // These are in media_ops.cpp.
  void run(const op::Splice& op, const Batch& batch);
  void run(const op::CrossAttention& op, const Batch& batch);
  void run(const op::Input& op, const Batch& batch);
  void run(const op::EmbedGrid& op, const Batch& batch);
  void run(const op::Unfold& op, const Batch& batch);
  void run(const op::Merge& op, const Batch& batch);

  const Program program_;
  const AdapterLimits adapter_limits_;
  Processor& processor_;
  std::shared_ptr<Peers> peers_;
  const Kernels& kernels_;
  Weights weights_;
  Values values_;
  RecurrentRunner recurrent_;
  Cache cache_;
  std::vector<Rotations> rotations_;
  LinearRunner linear_;
  AdapterRunner adapters_;
  GroupedRunner grouped_;
  AttentionRunner attention_;
  Features features_;
  std::vector<int> experts_used_;
};

}  // namespace quire::cpu
