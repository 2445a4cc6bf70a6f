#pragma once

// Measures the limits of the GPU.

#include "backends/cuda/kernels/queue.h"

namespace quire::cuda {

// In bytes a second: the best of several reads of far more than the GPU's cache holds.
double measure_bandwidth(const Gpu& gpu);

// In operations a second: large products by cuBLASLt, for long enough to reach the power limit.
double measure_arithmetic(const Gpu& gpu, DType dtype);

}  // namespace quire::cuda
