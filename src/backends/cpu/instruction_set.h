#pragma once

#include <string_view>
#include <vector>

#include "backends/cpu/kernels/kernels.h"

namespace quire::cpu {

struct InstructionSet {
  std::string_view name;
  Kernels (*kernels)(DType dtype);
};

// Those that this processor can run, fastest first.
std::vector<InstructionSet> supported_instruction_sets();

}  // namespace quire::cpu
