#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/cuda/kernels/rowwise.h"
#include "backends/cuda/runtime.h"
#include "program/backend.h"

namespace quire::cuda {

// Projections of one width that lie one under another on the device. Each is part of a shelf, and a
// shelf is padded with zeros to whole packs both ways.
using Shelf = std::vector<op::Projection>;
using Stack = std::vector<Shelf>;

// Finds places for a program's weights, and then loads them all at once.
class Weights {
 public:
  // Throws an Error if they cannot fit.
  Weights(const Program& program, DType dtype, Arena& arena);

  // Ops that ask for the same stack share it.
  const void* matrix(const Stack& stack);
  // A bias for each row of the stack, or null if it has none.
  const void* biases(const Stack& stack);

  // These are null for no weight.
  const void* tensor(std::optional<WeightId> id);
  const float* floats(std::optional<WeightId> id);  // With no padding.
  NormArgs norm(const std::optional<Norm>& norm);

  void load(const WeightSource& source) const;

 private:
  // Whole rows of one tensor.
  struct Transfer {
    const WeightSpec* weight;
    int first_row;
    int rows;
    DType type;
    std::byte* to;
    size_t pitch;

    size_t row_bytes() const { return weight->columns * size_of(type); }
  };

  size_t pitch_bytes(int columns) const { return pitch_of(columns) * size_of(dtype_); }
  void schedule(WeightId id, DType type, std::byte* to, size_t pitch);
  static void carry_out(const Transfer& transfer, const WeightSource& source, std::byte* buffer,
                        cudaStream_t stream);

  const Program& program_;
  DType dtype_;
  Arena& arena_;
  std::map<std::vector<WeightId>, const void*> placed_;
  std::vector<Transfer> transfers_;
};

// Gates and their values are separate shelves. Other projections are one.
Stack stack_of(const op::Linear& linear);

}  // namespace quire::cuda
