#pragma once

// The least that an op must do, whatever runs it.

#include <span>

#include "base/dtype.h"
#include "program/program.h"
#include "program/step.h"

namespace quire {

struct Cost {
  double bytes = 0;       // Of weights and of the cache. Activations may never leave the chip.
  double operations = 0;  // In matrix products. A multiply and an add are two.

  Cost& operator+=(Cost other) {
    bytes += other.bytes;
    operations += other.operations;
    return *this;
  }
};

// `experts` is how many distinct ones a Mixture uses. 0 assumes the fewest possible.
Cost cost_of(const Program& program, const Op& op, std::span<const Span> spans, DType dtype,
             int experts = 0);

}  // namespace quire
