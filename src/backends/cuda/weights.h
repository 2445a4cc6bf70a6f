#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/cuda/host_weights.h"
#include "backends/cuda/kernels/linear.h"
#include "backends/cuda/uploads.h"

namespace quire::cuda {

// Projections of one width that lie one under another on the device. Each is part of a shelf, and a
// shelf is padded with zeros to whole packs both ways.
using Shelf = std::vector<op::Projection>;
using Stack = std::vector<Shelf>;

struct Matrix {
  const void* data;
  Bands bands{};  // If it is quantized.
};

// Finds places for a program's weights, and then loads them all at once.
class Weights {
 public:
  // Throws an Error if they cannot fit.
  Weights(const Program& program, DType dtype, Arena& arena, HostWeights* host = nullptr);

  // Ops that ask for the same stack share it. If `gated`, its first half are gates.
  Matrix matrix(const Stack& stack, bool gated = false);
  // A bias for each row of the stack, or null if it has none.
  const void* biases(const Stack& stack);

  // These are null for no weight.
  const void* tensor(std::optional<WeightId> id);
  const float* floats(std::optional<WeightId> id);  // With no padding.
  NormArgs norm(const std::optional<Norm>& norm);

  void load(const WeightSource& source) const { carry_out(uploads_, source); }

 private:
  size_t pitch_bytes(int columns) const { return pitch_of(columns) * size_of(dtype_); }
  HostWeights::Place place(WeightId first, size_t bytes);
  void schedule(WeightId id, DType type, std::byte* to, size_t pitch);
  Matrix quantized(const Stack& stack, bool gated, size_t padded_rows);
  const int* orders(std::span<const Shelf> shelves);

  const Program& program_;
  DType dtype_;
  Arena& arena_;
  HostWeights* host_;
  std::map<std::vector<WeightId>, Matrix> placed_;
  std::vector<Upload> uploads_;
};

// Gates and their values are separate shelves. Other projections are one.
Stack stack_of(const op::Linear& linear);

}  // namespace quire::cuda
