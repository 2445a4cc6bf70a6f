#pragma once

#include <span>
#include <vector>

#include "backends/cpu/head_attention.h"
#include "backends/cpu/processor.h"

namespace quire::cpu {

// Divides attention layers among the threads, and owns the memory that they work in.
class AttentionRunner {
 public:
  explicit AttentionRunner(Processor& processor);

  void run(AttentionJob job, const Batch& batch);

 private:
  void store_long_spans(const AttentionJob& job, const Batch& batch);
  bool worth_splitting(const AttentionJob& job, std::span<const QueryGroup> groups) const;
  void attend_by_group(const AttentionJob& job, std::span<const QueryGroup> groups);
  void attend_by_block(const AttentionJob& job, std::span<const QueryGroup> groups);

  Processor& processor_;
  std::vector<HeadAttention> of_thread_;
  std::vector<Attended> of_block_;
};

}  // namespace quire::cpu
