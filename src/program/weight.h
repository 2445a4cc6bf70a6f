#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/range.h"
#include "program/quantization.h"

namespace quire {

// Where a weight lies in a stored tensor of another shape or order. Its outputs are the rows of a
// matrix, or the elements of a vector. Input j of output i is stored element
// `first + output(i) * output_stride + j * input_stride`.
struct WeightView {
  std::vector<int64_t> shape;  // Of the stored tensor.
  int64_t first = 0;
  int64_t output_stride = 1;
  int64_t input_stride = 1;
  std::vector<int> picks;  // Empty takes the outputs in order.

  int64_t start_of(int output) const {
    return first + (picks.empty() ? output : picks[output]) * output_stride;
  }
};

// What a rank keeps of a weight of the whole program.
struct WeightPart {
  int whole;                 // The index of that weight.
  std::vector<int> outputs;  // In rising order. Empty takes all.
  int first_input = 0;
};

// A tensor of the checkpoint or a part of one, as a back end gets it: row-major. A vector is one
// row.
struct WeightSpec {
  enum class Role { matrix, scale, bias };

  std::string name;
  Role role;
  int rows;
  int columns;
  std::optional<WeightView> view;
  // Only a table, or a matrix of a Linear or of an expert, can have this. The projections of one
  // product have the same, and so do the experts of one op, apart from their orders.
  std::optional<Quantization> quantization;
  bool is_drafts = false;          // Whether it is in the checkpoint of the drafter.
  std::optional<WeightPart> part;  // Only in a rank's program.

  int outputs() const { return role == Role::matrix ? rows : columns; }
  std::vector<int64_t> stored_shape() const;
  double bytes(DType plain) const {
    return (quantization ? quantization->scheme.bits_per_weight() / 8
                         : static_cast<double>(size_of(plain))) *
           rows * columns;
  }

  // These two say how the whole tensor is stored, and come first.
  WeightSpec stored_as(std::vector<int64_t> shape) const;
  WeightSpec one_of(int count, int index) const;

  WeightSpec transposed() const;
  // These two choose outputs. Nothing follows `picked`.
  WeightSpec slice(int first, int count, int step = 1) const;
  WeightSpec picked(std::vector<int> outputs) const;
  // Some columns of a matrix. It comes last.
  WeightSpec inputs(Range range) const;
};

}  // namespace quire
