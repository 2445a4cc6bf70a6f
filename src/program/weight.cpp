#include "program/weight.h"

#include <utility>

#include "base/error.h"

namespace quire {
namespace {

WeightSpec with_view(WeightSpec weight) {
  if (!weight.view) {
    const bool is_matrix = weight.role == WeightSpec::Role::matrix;
    weight.view = {.shape = weight.stored_shape(), .output_stride = is_matrix ? weight.columns : 1};
  }
  QUIRE_CHECK(weight.view->picks.empty());
  return weight;
}

int& outputs_of(WeightSpec& weight) {
  return weight.role == WeightSpec::Role::matrix ? weight.rows : weight.columns;
}

}  // namespace

std::vector<int64_t> WeightSpec::stored_shape() const {
  if (view) return view->shape;
  if (role == Role::matrix) return {rows, columns};
  return {columns};
}

WeightSpec WeightSpec::stored_as(std::vector<int64_t> shape) const {
  WeightSpec result = with_view(*this);
  result.view->shape = std::move(shape);
  return result;
}

WeightSpec WeightSpec::one_of(int count, int index) const {
  WeightSpec result = with_view(*this);
  result.view->shape.insert(result.view->shape.begin(), count);
  result.view->first = int64_t{index} * rows * columns;
  return result;
}

WeightSpec WeightSpec::transposed() const {
  QUIRE_CHECK(role == Role::matrix);
  WeightSpec result = with_view(*this);
  std::swap(result.rows, result.columns);
  std::swap(result.view->output_stride, result.view->input_stride);
  return result;
}

WeightSpec WeightSpec::slice(int first, int count, int step) const {
  QUIRE_CHECK(first + (count - 1) * step < outputs());
  WeightSpec result = with_view(*this);
  result.view->first += first * result.view->output_stride;
  result.view->output_stride *= step;
  outputs_of(result) = count;
  return result;
}

WeightSpec WeightSpec::picked(std::vector<int> outputs) const {
  WeightSpec result = with_view(*this);
  outputs_of(result) = static_cast<int>(outputs.size());
  result.view->picks = std::move(outputs);
  return result;
}

WeightSpec WeightSpec::inputs(Range range) const {
  WeightSpec result = view ? *this : with_view(*this);
  result.view->first += range.first * result.view->input_stride;
  result.columns = range.count;
  return result;
}

}  // namespace quire
