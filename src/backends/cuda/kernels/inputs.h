#pragma once

#include "backends/cuda/kernels/linear.h"

namespace quire::cuda {

// A row in fp8 is padded to this many bytes.
constexpr int fp8_pitch(int width) { return round_up(width, 16); }

// Applies the norm of a Linear op with quantized weights, and puts its inputs in the order of its
// columns. With `token_scales`, it rounds them to fp8, in the order of a slab's quads.
void stage_inputs(const Queue& queue, const LinearArgs& args, void* out, float* token_scales);

}  // namespace quire::cuda
