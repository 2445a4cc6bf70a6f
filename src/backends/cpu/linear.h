#pragma once

#include "backends/cpu/linear_plan.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/weights.h"

namespace quire::cpu {

// A Linear with its weights and values looked up.
struct LinearJob {
  Matrix in;
  RowNorm norm;
  const PackedMatrix* weights;
  const float* bias;
  Matrix residual;
  Matrix out;  // Its rows have room for whole panels.
};

// Runs linear layers, and owns the memory that they work in.
class LinearRunner {
 public:
  LinearRunner(Processor& processor, int max_rows, int max_depth);

  size_t bytes() const { return operands_.size() + partials_.size(); }
  void run(const LinearJob& job, int rows);

 private:
  void pack(const LinearJob& job, const LinearPlan& plan);
  void multiply(const LinearJob& job, const LinearPlan& plan, int task, float* partials) const;
  void stream(const LinearJob& job, int rows, Share panels, float* sums) const;
  std::byte* tile_at(int first_row, const PackedMatrix& weights) const;

  Processor& processor_;
  Reservation operands_;  // The input, as tiles.
  Reservation partials_;  // For each thread.
};

}  // namespace quire::cpu
