#pragma once

// What a rank reads of the weights and the adapters of the whole program.

#include "program/backend.h"

namespace quire {

// The weights of a rank's program. Both arguments must outlive it.
class PartSource final : public WeightSource {
 public:
  PartSource(const Program& whole, const WeightSource& source) : whole_(whole), source_(source) {}

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override;
  QuantizedRows read_quantized(const WeightSpec& weight, Range rows, Range columns) const override;

 private:
  const Program& whole_;
  const WeightSource& source_;
};

// `own` is a rank's program, and the rest is of the whole one.
AdapterLimits part_of(const AdapterLimits& limits, const Program& own);
Adapter part_of(const Adapter& adapter, const Program& own, DType dtype);

}  // namespace quire
