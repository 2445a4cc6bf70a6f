// A weight as a part of a quantized matrix.

#include "models/quantized/stored_matrix.h"

#include <algorithm>

namespace quire::models {
namespace {

// Rows are read together while they lie within this many, and those between them are dropped.
constexpr int64_t kMaxSpan = 2048;

int64_t stored_row(const StoredMatrix& matrix, const WeightSpec& weight, int row) {
  if (!weight.view) return row;
  const int64_t start = weight.view->start_of(row);
  const int64_t outputs = matrix.shape.outputs;
  if (!matrix.turned) return start / matrix.shape.inputs;
  return start / (outputs * matrix.shape.inputs) * outputs + start % outputs;
}

// The rows of the weight are columns of the matrix.
void read_columns(const StoredMatrix& matrix, const WeightSpec& weight, int first_row,
                  std::span<float> out) {
  const WeightView& view = *weight.view;
  const int width = matrix.shape.inputs;
  const auto step = static_cast<int>(view.input_stride / width);
  const QuantizedRows rows =
      matrix.read(view.start_of(first_row) / width, (weight.columns - 1) * step + 1);
  std::vector<float> values(width);
  for (int column = 0; column < weight.columns; ++column) {
    rows.dequantize(column * step, matrix.quantization.order.get(), values);
    int row = first_row;
    for (size_t i = column; i < out.size(); i += weight.columns)
      out[i] = values[view.start_of(row++) % width];
  }
}

}  // namespace

bool takes_rows(const WeightSpec& weight, const StoredMatrix& matrix) {
  return !weight.view || weight.view->input_stride == 1 || matrix.turned;
}

QuantizedRows read_rows(const StoredMatrix& matrix, const WeightSpec& weight, int first_row,
                        int rows) {
  std::vector<int64_t> wanted(rows);
  for (int i = 0; i < rows; ++i) wanted[i] = stored_row(matrix, weight, first_row + i);
  if (std::ranges::adjacent_find(wanted, [](int64_t a, int64_t b) { return b != a + 1; }) ==
      wanted.end())
    return matrix.read(wanted[0], rows);

  QuantizedRows result(matrix.quantization.scheme, rows, weight.columns);
  for (int first = 0, end = 0; first < rows; first = end) {
    int64_t low = wanted[first];
    int64_t high = low;
    for (; end < rows && std::max(high, wanted[end]) - std::min(low, wanted[end]) < kMaxSpan;
         ++end) {
      low = std::min(low, wanted[end]);
      high = std::max(high, wanted[end]);
    }
    const QuantizedRows span = matrix.read(low, static_cast<int>(high + 1 - low));
    for (int i = first; i < end; ++i) result.copy_row(i, span, static_cast<int>(wanted[i] - low));
  }
  return result;
}

void read_plain(const StoredMatrix& matrix, const WeightSpec& weight, int first_row, DType type,
                std::span<std::byte> out) {
  std::vector<float> values(out.size() / size_of(type));
  const size_t width = weight.columns;
  if (takes_rows(weight, matrix)) {
    const QuantizedRows rows =
        read_rows(matrix, weight, first_row, static_cast<int>(values.size() / width));
    for (int row = 0; row < rows.rows(); ++row)
      rows.dequantize(row, matrix.quantization.order.get(),
                      std::span(values).subspan(row * width, width));
  } else {
    read_columns(matrix, weight, first_row, values);
  }
  convert(std::as_bytes(std::span(values)), DType::f32, out, type);
}

}  // namespace quire::models
