#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "hub/checkpoint.h"
#include "models/quantized/settings.h"
#include "program/quantized_rows.h"
#include "program/weight.h"

namespace quire::models {

// One or more matrices of a size, with a row for each output.
struct MatrixShape {
  int stacked;
  int outputs;
  int inputs;
};

// A quantized weight, in the tensors that its format spreads it over.
class StoredMatrix {
 public:
  virtual ~StoredMatrix() = default;

  // The rows of stacked matrices count on. `columns` is as for `read_quantized`. Safe from many
  // threads.
  virtual QuantizedRows read(int64_t first_row, int rows, Range columns) const = 0;

  MatrixShape shape{};
  Quantization quantization{};
  // Whether the plain tensor that it stands for has a column for each output.
  bool turned = false;
  std::vector<const hub::StoredTensor*> tensors;
};

// Gives each tensor of packed codes the name of the weight that it stands for.
void name_packed_tensors(hub::Checkpoint::Tensors& tensors);

// `name` is a tensor of `tensors` with no plain type, of which `weight` is a part. Throws an Error
// that names the tensor at fault.
std::unique_ptr<StoredMatrix> open_matrix(const hub::Checkpoint::Tensors& tensors,
                                          const std::string& name, const WeightSpec& weight,
                                          const QuantizationSettings& settings);

// Whether the rows of `weight` are whole rows of the matrix.
bool takes_rows(const WeightSpec& weight, const StoredMatrix& matrix);

// As `read_quantized` and `read_columns` of a WeightSource. The first is only for a weight that
// `takes_rows`.
QuantizedRows read_rows(const StoredMatrix& matrix, const WeightSpec& weight, Range rows,
                        Range columns);
void read_plain(const StoredMatrix& matrix, const WeightSpec& weight, int first_row, Range columns,
                DType type, std::span<std::byte> out);

}  // namespace quire::models
