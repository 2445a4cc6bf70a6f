#pragma once

// The two kinds of tensor that quantized checkpoints are made of. Each is a grid with a row for
// each output, or for each block of outputs, however it is stored.

#include <cstdint>
#include <vector>

#include "base/range.h"
#include "hub/checkpoint.h"

namespace quire::models {

// Small integers, packed into bytes or words from the low bits up.
struct PackedGrid {
  const hub::StoredTensor* tensor;
  int bits;
  int64_t rows;
  int columns;
  bool transposed = false;
  bool packs_rows = false;   // A word holds one column of several rows.
  bool interleaved = false;  // Those are rows 0, 2, 4, 6, 1, 3, 5 and 7.
  uint32_t bias = 0;         // Added to each word.

  int unit_bytes() const { return tensor->type_name == "I32" ? 4 : 1; }
  int per_unit() const { return 8 * unit_bytes() / bits; }
  // As it is stored.
  std::vector<int64_t> shape() const;

  // A byte for each integer in the `wanted` columns, with the rows `pitch` apart.
  void read(int64_t first_row, int count, Range wanted, uint8_t* out, size_t pitch) const;
};

// Floats. Bytes with no type of their own are exponents, E8M0.
struct ScaleGrid {
  const hub::StoredTensor* tensor;
  int64_t rows;
  int columns;
  bool transposed = false;

  static bool can_read(const hub::StoredTensor& tensor);

  std::vector<float> read(int64_t first_row, int count, Range wanted) const;
};

int64_t element_count(const hub::StoredTensor& tensor);

}  // namespace quire::models
