#pragma once

// What follows a gather among ranks.

#include <span>

#include "backends/cuda/kernels/rowwise.h"

namespace quire::cuda {

// out = residual + the matrices that lie one after another in `terms`. `residual` may be null.
void sum_terms(const Queue& queue, Extent extent, const void* terms, int count,
               const void* residual, void* out);

// Puts matrices that lie `part_bytes` apart side by side. Each starts on a whole pack of `out`.
void join_parts(const Queue& queue, int rows, std::span<const Range> columns, bool wide,
                const void* parts, size_t part_bytes, void* out);

}  // namespace quire::cuda
