#pragma once

#include <optional>

#include "models/quantized/grids.h"
#include "models/quantized/stored_matrix.h"

namespace quire::models {

// A matrix whose codes, scales and zeros are tensors of their own: every format but GGUF's.
class ScaledMatrix final : public StoredMatrix {
 public:
  QuantizedRows read(int64_t first_row, int rows, Range columns) const override;

  PackedGrid codes{};
  bool is_signed = false;  // The codes and the zeros.
  ScaleGrid scales{};
  std::optional<PackedGrid> zeros;  // One for each scale.
  // The outputs and the inputs that share a scale.
  int block_height = 1;
  int block_width = 1;
  std::vector<float> factors{1};  // One for all, or one for each of the stacked matrices.

 private:
  int64_t scale_row(int64_t row) const;
  void put_scales(std::span<const float> of_blocks, const uint8_t* block_zeros, int first_column,
                  QuantizedRows& out, int row) const;
};

}  // namespace quire::models
