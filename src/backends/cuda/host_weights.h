#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/cuda/pinned_memory.h"
#include "backends/cuda/runtime.h"
#include "program/program.h"

namespace quire::cuda {

// The weights that stay in host memory.
//
// Of a table or of experts a step reads only a part, so kernels read those where they are. Any
// other matrix is copied to one of two slots on the device, while the ops before it run.
class HostWeights {
 public:
  struct Place {
    std::byte* stored;
    std::byte* read;
  };

  // Chooses matrices that spare the device up to `bytes`.
  HostWeights(const Program& program, const Queue& queue, size_t bytes);

  size_t spared_bytes() const { return spared_; }

  // For the matrix that starts with this weight, if it is chosen. Called in the order of the ops.
  std::optional<Place> place(WeightId first, size_t bytes);

  // Around the launches of the model's ops.
  void begin_step();
  void before_op(size_t op) const;
  void after_op(size_t op);

 private:
  struct Fetch {
    size_t op;
    Place place;
    size_t bytes;
    int follows;  // The fetch that has the slot before it, or -1.
    Event arrived;
  };

  void fetch_through(int ended);

  cudaStream_t steps_;
  Stream stream_;
  Event ended_ = make_event();
  std::map<WeightId, std::optional<size_t>> chosen_;  // With its op, if it is to be fetched.
  size_t spared_ = 0;
  std::vector<LargePinnedMemory> memory_;
  Arena arena_;
  std::vector<Fetch> fetches_;
  int started_ = 0;
  int used_ = 0;
};

}  // namespace quire::cuda
