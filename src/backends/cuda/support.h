#pragma once

#include "backends/cuda/kernels/queue.h"
#include "program/backend.h"

namespace quire::cuda {

// Throws an Error that names an option, or a size in the program, that no kernel takes.
void refuse_unsupported(const Gpu& gpu, const Program& program, const CompileOptions& options);

}  // namespace quire::cuda
