#pragma once

#include "backends/cuda/kernels/linear.h"

namespace quire::cuda {

// What `stream_bands` does, faster, for 4-bit integers in groups of a slab and a few rows. For
// anything else it launches nothing, and returns false.
bool try_streaming_integers(const Queue& queue, const LinearArgs& args);

}  // namespace quire::cuda
