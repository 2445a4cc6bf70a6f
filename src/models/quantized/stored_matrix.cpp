// A weight as a part of a quantized matrix.

#include "models/quantized/stored_matrix.h"

#include <algorithm>

#include "base/rounding.h"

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
                  Range columns, std::span<float> out) {
  const WeightView& view = *weight.view;
  const int width = matrix.shape.inputs;
  const auto step = static_cast<int>(view.input_stride / width);
  const QuantizedRows rows =
      matrix.read(view.start_of(first_row) / width + int64_t{columns.first} * step,
                  (columns.count - 1) * step + 1, {0, width});
  std::vector<float> values(width);
  for (int column = 0; column < columns.count; ++column) {
    rows.dequantize(column * step, matrix.quantization.order.get(), values);
    int row = first_row;
    for (size_t i = column; i < out.size(); i += columns.count)
      out[i] = values[view.start_of(row++) % width];
  }
}

}  // namespace

bool takes_rows(const WeightSpec& weight, const StoredMatrix& matrix) {
  return !weight.view || weight.view->input_stride == 1 || matrix.turned;
}

QuantizedRows read_rows(const StoredMatrix& matrix, const WeightSpec& weight, Range rows,
                        Range columns) {
  std::vector<int64_t> wanted(rows.count);
  for (int i = 0; i < rows.count; ++i) wanted[i] = stored_row(matrix, weight, rows.first + i);
  if (std::ranges::adjacent_find(wanted, [](int64_t a, int64_t b) { return b != a + 1; }) ==
      wanted.end())
    return matrix.read(wanted[0], rows.count, columns);

  QuantizedRows result(matrix.quantization.scheme, rows.count, columns.count);
  for (int first = 0, end = 0; first < rows.count; first = end) {
    int64_t low = wanted[first];
    int64_t high = low;
    for (; end < rows.count && std::max(high, wanted[end]) - std::min(low, wanted[end]) < kMaxSpan;
         ++end) {
      low = std::min(low, wanted[end]);
      high = std::max(high, wanted[end]);
    }
    const QuantizedRows span = matrix.read(low, static_cast<int>(high + 1 - low), columns);
    for (int i = first; i < end; ++i) result.copy_row(i, span, static_cast<int>(wanted[i] - low));
  }
  return result;
}

void read_plain(const StoredMatrix& matrix, const WeightSpec& weight, int first_row, Range columns,
                DType type, std::span<std::byte> out) {
  std::vector<float> values(out.size() / size_of(type));
  const size_t width = columns.count;
  if (takes_rows(weight, matrix)) {
    const std::vector<int>* order = matrix.quantization.order.get();
    const int first = order != nullptr ? 0 : columns.first / kSlab * kSlab;
    const int end = order != nullptr ? weight.columns : columns.end();
    const QuantizedRows rows = read_rows(
        matrix, weight, {first_row, static_cast<int>(values.size() / width)}, {first, end - first});
    std::vector<float> line(end - first);
    for (int row = 0; row < rows.rows(); ++row) {
      rows.dequantize(row, order, line);
      std::copy_n(&line[columns.first - first], width, &values[row * width]);
    }
  } else {
    read_columns(matrix, weight, first_row, columns, values);
  }
  convert(std::as_bytes(std::span(values)), DType::f32, out, type);
}

}  // namespace quire::models
