#pragma once

// The ops that move rows or columns.

#include "backends/cuda/kernels/bands.h"
#include "backends/cuda/kernels/rowwise.h"
#include "program/ops.h"

namespace quire::cuda {

struct Table {
  const void* data;
  Bands bands;  // If it is quantized.
  int rows;
  op::Embed op;
};

void embed(const Queue& queue, Extent extent, const State& state, Table table, void* out);
void select_outputs(const Queue& queue, Extent extent, const State& state, const void* in,
                    Pool pool, void* out);
void slice(const Queue& queue, Extent extent, const void* in, int in_width, int first, void* out);
void join(const Queue& queue, Extent extent, const void* left, int left_width, const void* right,
          void* out);

// Puts the rows that are not filler in the mailbox. If `wide`, they are in fp32.
void send_vectors(const Queue& queue, Extent extent, const State& state, const void* in, bool wide);

}  // namespace quire::cuda
