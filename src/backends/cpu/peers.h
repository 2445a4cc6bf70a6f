#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/collectives.h"
#include "backends/cpu/processor.h"
#include "program/ops.h"

namespace quire::cpu {

// Moves activations between this rank and the others.
class Peers {
 public:
  Peers(const Placement& placement, Rendezvous& rendezvous);

  // Terms are added in the order of the ranks, so the sum does not depend on the batch, as that of
  // a library's ring would. `residual` may have no data.
  void reduce(Processor& processor, int rows, const Matrix& in, const Matrix& residual,
              const Matrix& out);
  void gather(Processor& processor, int rows, const op::Gather& op, const Matrix& in,
              const Matrix& out);

  void hand_on(int rows, const Matrix& value);
  void take_over(int rows, const Matrix& value);

 private:
  void sum_in_parts(const Kernels& kernels, std::span<float> parts);

  Placement placement_;
  std::unique_ptr<Collectives> stage_;
  std::unique_ptr<Collectives> pipeline_;
  std::vector<float> parts_;
  std::vector<float> received_;
};

}  // namespace quire::cpu
