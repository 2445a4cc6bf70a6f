#pragma once

#include <memory>

#include "backends/cpu/kernels/kernels.h"
#include "program/backend.h"

namespace quire::cpu {

std::unique_ptr<Executable> make_executable(const Program& program, const WeightSource& source,
                                            const StepLimits& limits, const Kernels& kernels,
                                            int threads);

}  // namespace quire::cpu
