#pragma once

#include "backends/cuda/kernels/queue.h"

namespace quire::cuda {

// The first visible GPU. It is every thread's current device, since none chooses another. Both
// throw an Error that says why it cannot be used.
cudaDeviceProp find_gpu();
Gpu describe(const cudaDeviceProp& properties);

}  // namespace quire::cuda
