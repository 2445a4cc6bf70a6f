#pragma once

#include <cstddef>

#include <cuda_runtime_api.h>

#include "base/dtype.h"
#include "base/rounding.h"

namespace quire::cuda {

// Throws an Error that says what failed while `doing` what.
void check(cudaError_t status, const char* doing);

struct Gpu {
  int multiprocessors;
  size_t shared_bytes;  // The most that one block may use.
  bool overlaps;        // Whether a kernel can start before the one ahead of it ends.
  bool hopper;          // Whether it runs the kernels in hopper/, which no other GPU does.

  // The fewest blocks that finish equal tasks as early as a block on each multiprocessor would.
  constexpr int blocks_for(int tasks) const {
    return ceil_div(tasks, ceil_div(tasks, multiprocessors));
  }
};

// Where kernels run, and the type of their weights and activations.
struct Queue {
  cudaStream_t stream;
  DType dtype;
  Gpu gpu;

  // A kernel launched here starts only when all earlier work has ended.
  Queue serial() const {
    Queue queue = *this;
    queue.gpu.overlaps = false;
    return queue;
  }
};

// Kernels move 16 bytes at a time, so every row on the device is padded to a whole number of packs.
// Weights are padded with zeros, and ops write their padding too, which keeps it zero.
inline constexpr int kPack = 8;

constexpr int pitch_of(int width) { return round_up(width, kPack); }

}  // namespace quire::cuda
