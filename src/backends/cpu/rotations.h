#pragma once

#include <span>
#include <utility>
#include <vector>

#include "backends/cpu/processor.h"
#include "backends/cpu/rows.h"
#include "program/program.h"

namespace quire::cpu {

// The cosines and sines of one rope for each token of a step, which all layers share.
class Rotations {
 public:
  explicit Rotations(RopeSpec spec) : spec_(std::move(spec)) {}

  void compute(const Batch& batch, Processor& processor);

  std::span<const float> cosines(int token) const { return of(cosines_, token); }
  std::span<const float> sines(int token) const { return of(sines_, token); }

 private:
  std::span<const float> of(std::span<const float> all, int token) const {
    return all.subspan(token * spec_.frequencies.size(), spec_.frequencies.size());
  }

  RopeSpec spec_;
  std::vector<float> cosines_;
  std::vector<float> sines_;
};

}  // namespace quire::cpu
