#pragma once

#include <optional>

#include "backends/cuda/kernels/rowwise.h"
#include "backends/cuda/nccl.h"
#include "backends/cuda/runtime.h"
#include "program/backend.h"

namespace quire::cuda {

// The groups that a rank is in. A device that works alone has none.
struct Peers {
  Placement placement;
  std::optional<Communicator> stage;
  std::optional<Communicator> pipeline;
};

Peers join_peers(const Placement& placement, Rendezvous& rendezvous);

// Moves activations between this rank and the others, and owns the memory that they pass through.
class PeerRunner {
 public:
  PeerRunner(const Queue& queue, const Peers& peers, const Program& program,
             const CompileOptions& options);

  void reduce(Extent extent, void* in, const void* residual, void* out) const;
  // If `wide`, the elements are in fp32.
  void gather(int rows, const op::Gather& op, bool wide, const void* in, void* out) const;

  // Stages pad a step to different graphs, so only its true rows travel.
  void hand_on(Extent extent, const void* value) const;
  void take_over(Extent extent, int padded_rows, void* value) const;

 private:
  size_t bytes_of(Extent extent, bool wide = false) const;
  bool sums_in_order(size_t bytes) const;

  Queue queue_;
  Peers peers_;
  bool invariant_;
  Arena arena_;
  std::byte* parts_ = nullptr;
};

}  // namespace quire::cuda
