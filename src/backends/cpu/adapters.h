#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/linear.h"
#include "backends/cpu/values.h"

namespace quire::cpu {

// A product that may be adapted.
struct AdaptedJob {
  LinearJob job;
  std::span<const op::Projection> projections;
  bool gated;           // If so, and it is adapted, its weights lie side by side.
  const int* adapters;  // The slot of each row.
};

// Holds the adapters of the slots, and runs products with them.
class AdapterRunner {
 public:
  // All arguments but the limits of a step must outlive this.
  AdapterRunner(const Program& program, const StepLimits& limits, const AdapterLimits& adapters,
                Processor& processor, LinearRunner& linear);

  size_t bytes() const {
    return unfinished_.bytes() + narrow_.bytes() + changes_.bytes() + low_rank_->bytes();
  }

  void load(int slot, const Adapter& adapter);

  // Jobs of one shape, side by side.
  void run(std::span<const AdaptedJob> jobs);

  // Adds to the row of a table.
  void adapt_row(int slot, WeightId table, int token, std::span<float> row) const;

 private:
  struct Factors {
    int rank;
    PackedMatrix down;  // Of a product.
    PackedMatrix up;
    std::vector<float> table;  // The `down` of a table, and its `up` turned.
    std::vector<float> table_up;
  };

  struct Slot {
    Reservation memory;
    std::map<Site, Factors> factors;
  };

  // The rows of one job that have one adapter.
  struct Group {
    size_t job;
    int slot;
    int first;  // In `inputs_` and `outputs_`.
    int count;
  };

  void reserve(std::span<const op::Projection> projections, size_t rows);
  void sort_rows(std::span<const AdaptedJob> jobs);
  void add_changes(std::span<const AdaptedJob> jobs, size_t projection, int column);
  void finish(std::span<const AdaptedJob> jobs);

  const Program& program_;
  const AdapterLimits& limits_;
  Processor& processor_;
  LinearRunner& linear_;
  std::vector<Slot> slots_;
  Scratch unfinished_;  // Products before their activation.
  Scratch narrow_;
  Scratch changes_;
  size_t operands_ = 0;
  std::optional<LinearRunner> low_rank_;

  std::vector<LinearJob> products_;
  std::vector<Group> groups_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
};

}  // namespace quire::cpu
