#pragma once

#include "backends/cuda/kernels/linear.h"

namespace quire::cuda {

// Applies the norm of a Linear op with quantized weights, and then rounds its inputs or puts them
// in the order of its columns.
void stage_inputs(const Queue& queue, const LinearArgs& args, Rounding rounding, void* out);

}  // namespace quire::cuda
