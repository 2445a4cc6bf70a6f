#pragma once

#include <map>
#include <vector>

#include "backends/cuda/runtime.h"
#include "program/backend.h"

namespace quire::cuda {

// Tensors of one width that lie one under another on the device. Each is part of a group, and a
// group is padded with zeros to whole packs both ways.
using Group = std::vector<WeightId>;
using Stack = std::vector<Group>;

// Finds places for a program's weights, and then loads them all at once.
class Weights {
 public:
  // Throws an Error if they cannot fit.
  Weights(const Program& program, DType dtype, Arena& arena);

  // Ops that ask for the same stack share it.
  const void* matrix(const Stack& stack);
  const void* vector(WeightId id) { return matrix({Group{id}}); }

  // A bias for each row of the Linear's stack, or null if it has none.
  const void* biases(const op::Linear& linear);

  void load(const WeightSource& source) const;

 private:
  // Whole rows of one tensor.
  struct Transfer {
    const WeightSpec* weight;
    int first_row;
    int rows;
    std::byte* to;
  };

  size_t row_bytes(const WeightSpec& weight) const { return weight.columns * size_of(dtype_); }
  size_t pitch_bytes(int columns) const { return pitch_of(columns) * size_of(dtype_); }
  void schedule(WeightId id, std::byte* to);
  void carry_out(const Transfer& transfer, const WeightSource& source, std::byte* buffer,
                 cudaStream_t stream) const;

  const Program& program_;
  DType dtype_;
  Arena& arena_;
  std::map<Stack, const void*> placed_;
  std::vector<Transfer> transfers_;
};

// Gates and their values are separate groups. Other projections are one.
Stack stack_of(const op::Linear& linear);

}  // namespace quire::cuda
