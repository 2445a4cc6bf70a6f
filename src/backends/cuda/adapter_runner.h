#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/kernels/low_rank.h"
#include "backends/cuda/linear_runner.h"
#include "backends/cuda/weights.h"

namespace quire::cuda {

// A product whose rows may have adapters. It runs in three parts: `begin`, the weights' own
// product, and `end`.
struct AdaptedProduct {
  LowRankArgs args;
  bool adds_first;  // The change joins the residual, and so the product's own ending can stay.
  bool may_fuse;    // A fused gate rounds otherwise, and so would let the batch show.
  int first_signal;

  bool is_on() const { return args.weights.data != nullptr; }
  bool finishes() const { return args.epilogue.gated || !args.epilogue.activation.is_identity(); }

  // The product with its gate again, if it can have it. Plain weights lie alike in both forms.
  std::optional<LinearArgs> with_gate(LinearArgs product) const;
};

// Owns the slots of adapters, and the memory that their products work in.
class AdapterRunner {
 public:
  AdapterRunner(const Queue& queue, const Program& program, const CompileOptions& options);

  const AdapterLimits& limits() const { return limits_; }

  // Takes from `product` what must wait for the change, and so may leave it ungated and with
  // another `out`. `matrices` has a shelf for each expert, or one. There are at most `rows`.
  AdaptedProduct bind(const Stack& matrices, int rows, LinearArgs& product);
  AdaptedProduct bind_table(WeightId table, int rows, void* out);
  // After all are bound.
  void allocate();

  void load(int slot, const Adapter& adapter) const;

  // Before the first op of a step that has adapters.
  void start_step() const;

  // With no tiles, no row has an adapter. The first does all three parts of a Linear op.
  void run(const AdaptedProduct& adapted, AdapterTiles tiles, LinearRunner& linear,
           LinearArgs product, const LinearArgs* next) const;
  void begin(const AdaptedProduct& product, AdapterTiles tiles) const;
  void begin_table(const AdaptedProduct& product, AdapterTiles tiles, const State& state) const;
  void end(const AdaptedProduct& product, AdapterTiles tiles, int rows) const;

  // For a Mixture whose slots are sorted.
  AdapterTiles tile_slots(AdapterTiles tokens, const RoutingArgs& routing, int slots) const;
  const int* tokens_of_slots() const { return experts_.sources; }

 private:
  struct Entry {
    LowRankWeights weights;
    Stack matrices;
  };

  int most_tiles(int rows, int matrices) const {
    return AdapterTile::most(rows, (limits_.slots + 1) * matrices);
  }
  LowRankWeights place(const Stack& matrices, int rows, bool is_table);
  void finish(const AdaptedProduct& product, int rows) const;
  LowRankArgs for_step(const AdaptedProduct& product, AdapterTiles tiles) const;

  Queue queue_;
  const Program& program_;
  AdapterLimits limits_;
  bool invariant_;
  Arena arena_;
  std::vector<Entry> entries_;
  size_t partial_floats_ = 0;
  float* partials_ = nullptr;
  int signal_count_ = 0;
  int* signals_ = nullptr;
  void* unfinished_ = nullptr;  // A product that cannot be finished where it is to end.
  ExpertTiles experts_{};
};

}  // namespace quire::cuda
