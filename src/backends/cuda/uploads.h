#pragma once

#include <functional>
#include <span>
#include <vector>

#include "backends/cuda/runtime.h"
#include "program/backend.h"

namespace quire::cuda {

// A piece of the weights on its way to the device. `run` makes it in pinned memory, and puts its
// copies on the stream.
struct Upload {
  size_t bytes;
  std::function<void(const WeightSource& source, std::byte* buffer, cudaStream_t stream)> run;
};

// On many threads.
void carry_out(std::span<const Upload> uploads, const WeightSource& source);

}  // namespace quire::cuda
