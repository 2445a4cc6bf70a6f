#pragma once

// Products with many matrices in one kernel.

#include "backends/cuda/kernels/linear.h"

namespace quire::cuda {

// A slot is a row of the experts' products, for one token and one of its experts.
struct alignas(16) Group {
  int32_t expert;
  int32_t first_slot;
  int32_t end_slot;
  int32_t unused = 0;
};

// Both pointers are to the device, which writes the groups.
struct Groups {
  Group* list;
  int* count;
  int most;
  int size;                  // The most slots in one.
  bool one_input = false;    // Every slot reads row 0 of the input.
  bool known_early = false;  // They were written before the previous kernel let this one start.
};

inline constexpr int kPlainGroupSize = 64;

// Multiplies each group's slots by its expert's matrix, with a bias and a gate. A row's result does
// not depend on its group. Groups have at most kPlainGroupSize slots.
void multiply_groups(const Queue& queue, const LinearArgs& args, const Groups& groups);

// The same for quantized weights, with any epilogue. With no list of groups, it multiplies all rows
// by one matrix.
void multiply_bands(const Queue& queue, const LinearArgs& args, const Groups& groups = {});

// Puts each slot's inputs in the order of its expert's columns.
void reorder_slots(const Queue& queue, const LinearArgs& args, const Groups& groups, void* out);

// A HeadLinear op, with a matrix stacked for each head. Sizes are of one matrix, and with `kept`
// are multiples of kPack.
void multiply_heads(const Queue& queue, const LinearArgs& args, int kept);

}  // namespace quire::cuda
