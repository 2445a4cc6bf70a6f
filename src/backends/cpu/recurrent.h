#pragma once

#include <map>
#include <vector>

#include "backends/cpu/cache.h"
#include "backends/cpu/values.h"
#include "backends/cpu/weights.h"

namespace quire::cpu {

// Runs the ops that keep a state for each sequence, and lays that state out.
class RecurrentRunner {
 public:
  // All arguments must outlive this.
  RecurrentRunner(const Program& program, const Weights& weights, const Values& values,
                  Processor& processor);

  size_t state_floats() const { return state_floats_; }

  void run(const op::Convolve& op, const Batch& batch, const Cache& cache);
  void run(const op::Scan& op, const Batch& batch, const Cache& cache);

  // Runs those ops again, on the inputs that they last had, for sequences that have been cut back
  // to the drafts that were accepted.
  void replay(const Batch& batch, const Cache& cache);

 private:
  using Inputs = std::vector<float>;

  void keep(ValueId value, const Batch& batch);
  void restore(ValueId value, size_t tokens) const;
  size_t head_floats(const op::Scan& op) const;
  void convolve(const op::Convolve& op, const Batch::Sequence& sequence, Share channels,
                const Cache& cache, std::vector<float>& state) const;
  void prepare(const op::Scan& op, int token, size_t tokens);
  void scan(const op::Scan& op, const Batch::Sequence& sequence, int head,
            std::span<const ScanGate> gates, std::span<float> state) const;

  const Program& program_;
  const Weights& weights_;
  const Values& values_;
  Processor& processor_;
  std::map<ValueId, size_t> first_float_;  // By the output of the op.
  std::map<ValueId, Inputs> kept_;         // Their rows of the doubtful tokens.
  size_t state_floats_ = 0;
  std::vector<std::vector<float>> of_thread_;
  std::vector<ScanGate> gates_;  // By head, and then token.
};

}  // namespace quire::cpu
