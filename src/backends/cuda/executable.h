#pragma once

#include <memory>

#include "backends/cuda/kernels/queue.h"
#include "backends/cuda/peers.h"
#include "program/backend.h"

namespace quire::cuda {

std::unique_ptr<Executable> make_executable(const Gpu& gpu, const Program& program,
                                            const WeightSource& weights,
                                            const CompileOptions& options, const Peers& peers = {});

}  // namespace quire::cuda
