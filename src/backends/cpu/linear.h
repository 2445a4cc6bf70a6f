#pragma once

#include <span>
#include <vector>

#include "backends/cpu/linear_plan.h"
#include "backends/cpu/memory.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/weights.h"

namespace quire::cpu {

// A Linear with its weights and values looked up.
struct LinearJob {
  int rows;
  Matrix in;
  const int* picks = nullptr;  // Which rows of `in`. Null takes the first.
  RowNorm norm;
  const PackedMatrix* weights;
  Activation activation;
  Matrix residual;
  Matrix out;  // Its rows have room for whole panels.
};

// Runs linear layers, and owns the memory that they work in.
class LinearRunner {
 public:
  // No run has more than `max_operands`: rows times padded depth, over all its jobs.
  LinearRunner(Processor& processor, size_t max_operands);

  size_t bytes() const { return operands_.size() + partials_.size(); }

  // Side by side, with no barrier between them.
  void run(std::span<const LinearJob> jobs);
  void run(const LinearJob& job) { run({&job, 1}); }

 private:
  struct Product {
    const LinearJob* job;
    const Multiplier* multiplier;
    LinearPlan plan;
    std::byte* operands;
    int first_tile;  // Among those of all products.
    int first_task;
  };

  void pack(const Product& product, int tile) const;
  static void multiply(const Product& whole, int task, float* partials);
  static void stream(const Product& whole, Share panels, float* sums);
  static std::byte* tile_at(const Product& product, int first_row);

  Processor& processor_;
  std::vector<Product> products_;
  Reservation operands_;  // The inputs, as tiles.
  Reservation partials_;  // For each thread.
};

}  // namespace quire::cpu
