#pragma once

#include "backends/cuda/batch.h"
#include "backends/cuda/runtime.h"

namespace quire::cuda {

// The pinned memory of one step in flight. Kernels read the step from it and write the results to
// it, so a step needs no copy engine.
class Staging {
 public:
  Staging();

  // The step before it here must have been collected.
  void put(const Step& step, Batch batch, std::vector<Batch> passes, int mask_words,
           int vector_size);

  const Batch& batch() const { return batch_; }
  const StagedStep& staged() const { return staged_; }
  // Of a drafter.
  const std::vector<Batch>& passes() const { return passes_; }
  const StagedStep& staged_pass(size_t index) const { return staged_passes_[index]; }
  std::span<const TokenId> answers() const { return answers_; }

  // Where the step's masks go. It is empty if the step has none.
  std::span<uint32_t> masks() const { return {staged_.mailbox.masks, mask_size_}; }

  // Called once the step's kernels are on the stream.
  void mark_end(cudaStream_t stream);

  bool has_ended() const;
  void await_end() const;
  StepResult result() const;

 private:
  size_t lay_out(const Step& step);

  size_t capacity_;
  PinnedMemory memory_;
  Event ended_;
  Batch batch_;
  size_t vector_floats_ = 0;
  size_t mask_size_ = 0;
  StagedStep staged_{};
  std::vector<Batch> passes_;
  std::vector<StagedStep> staged_passes_;
  std::span<const TokenId> answers_;
};

}  // namespace quire::cuda
