#pragma once

#include <algorithm>
#include <ostream>
#include <vector>

#include <gtest/gtest.h>

#include "backends/cpu/instruction_set.h"
#include "support/random.h"

namespace quire::test {

struct KernelSet {
  std::string_view name;
  cpu::Kernels kernels;
};

inline std::ostream& operator<<(std::ostream& out, const KernelSet& set) {
  std::string name(set.name);
  std::ranges::replace(name, '-', '_');
  return out << name << '_' << name_of(set.kernels.dtype);
}

inline std::vector<KernelSet> kernel_sets() {
  std::vector<KernelSet> sets;
  for (const cpu::InstructionSet& set : cpu::supported_instruction_sets()) {
    for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
      // Such a set has no kernels of its own for other types.
      if (set.name.ends_with("-bf16") && dtype != DType::bf16) continue;
      sets.push_back({set.name, set.kernels(dtype)});
    }
  }
  return sets;
}

// A matrix whose padding is NaN, so that reading it shows.
class TestMatrix {
 public:
  TestMatrix(int rows, int width)
      : width_(width), stride_(round_up(width, cpu::kMaxColumns)), values_(rows * stride_, NAN) {}

  // Multiples of 1/128 in [-1, 1], which every type holds exactly.
  static TestMatrix filled(int rows, int width, Random& random) {
    TestMatrix matrix(rows, width);
    for (int row = 0; row < rows; ++row) {
      for (float& value : matrix[row]) value = static_cast<float>(random.between(-128, 128)) / 128;
    }
    return matrix;
  }

  cpu::Matrix from(int row) { return {&values_[row * stride_], stride_, width_}; }
  std::span<float> operator[](int row) { return from(row)[0]; }

 private:
  int width_;
  size_t stride_;
  std::vector<float> values_;
};

}  // namespace quire::test
