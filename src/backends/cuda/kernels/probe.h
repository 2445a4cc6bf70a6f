#pragma once

// Kernels for measuring the GPU.

#include <cstdint>

#include "backends/cuda/kernels/queue.h"

namespace quire::cuda {

// Writes noise, since memory full of zeros can be read faster than real data.
void fill_with_noise(const Queue& queue, void* memory, size_t bytes);

void read_through(const Queue& queue, void* memory, size_t bytes);

// Random elements of the queue's type, between -2 and 2.
void fill_with_values(const Queue& queue, void* values, size_t count);

// Notes the GPU's clock when all earlier kernels have ended, and lets the next one start early.
void stamp_time(const Queue& queue, uint64_t* nanoseconds);

}  // namespace quire::cuda
