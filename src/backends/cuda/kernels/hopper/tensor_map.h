#pragma once

#include <cuda.h>

namespace quire::cuda {

struct Axes {
  int columns;
  int rows;
  int layers;
};

// Describes a dense tensor of 16-bit elements to the copy engine, which then moves boxes of it to
// shared memory in the 128-byte swizzle.
CUtensorMap map_tensor(const void* data, Axes size, Axes box);

}  // namespace quire::cuda
