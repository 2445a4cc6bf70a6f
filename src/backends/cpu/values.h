#pragma once

#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/memory.h"
#include "program/backend.h"

namespace quire::cpu {

// Room for a program's activations in fp32, for the largest step.
class Values {
 public:
  Values(const Program& program, const StepLimits& limits);

  size_t bytes() const;
  const Matrix& operator[](ValueId id) const { return matrices_[raw(id)]; }

 private:
  std::vector<Reservation> buffers_;
  std::vector<Matrix> matrices_;
};

}  // namespace quire::cpu
