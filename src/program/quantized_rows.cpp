#include "program/quantized_rows.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/rounding.h"

namespace quire {
namespace {

float value_of(Code type, uint8_t code) {
  if (type == Code::fp8) return from_fp8(code);
  return type == Code::fp4 ? 0.5F * static_cast<float>(doubled_fp4(code))
                           : static_cast<float>(code);
}

}  // namespace

std::string describe(const Scheme& scheme) {
  const std::string code =
      fmt::format("{}{}", is_float(scheme.code) ? "fp" : "int", bits_of(scheme.code));
  return scheme.scaling == Scaling::row ? code
                                        : fmt::format("{} in groups of {}", code, scheme.group);
}

QuantizedRows::QuantizedRows(Scheme scheme, int rows, int columns)
    : scheme_(scheme),
      columns_(columns),
      slabs_(ceil_div(columns, kSlab)),
      slab_halves_(scheme.halves()),
      slab_bytes_(scheme.bytes()),
      factors_(rows, 1),
      codes_(index(rows, 0) * kSlab),
      halves_(index(rows, 0) * slab_halves_),
      bytes_(index(rows, 0) * slab_bytes_) {}

void QuantizedRows::copy_row(int row, const QuantizedRows& from, int from_row, int first_column) {
  const int slab = first_column / kSlab;
  factor(row) = from.factor(from_row);
  std::copy_n(from.codes(from_row) + first_column, columns_, codes(row));
  std::copy_n(from.halves(from_row, slab), slabs_ * slab_halves_, halves(row));
  std::copy_n(from.bytes(from_row, slab), slabs_ * slab_bytes_, bytes(row));
}

QuantizedRows QuantizedRows::cut(Range columns) && {
  if (columns.count == columns_) return std::move(*this);
  QuantizedRows part(scheme_, rows(), columns.count);
  for (int row = 0; row < rows(); ++row) part.copy_row(row, *this, row, columns.first);
  return part;
}

void QuantizedRows::dequantize(int row, const std::vector<int>* order, std::span<float> out) const {
  for (int first = 0; first < columns_; first += scheme_.group) {
    const int slab = first / kSlab;
    const auto [scale, zero, offset] = scheme_.line(
        first % kSlab, [&](int i) { return to_float(halves(row, slab)[i]); },
        [&](int i) { return bytes(row, slab)[i]; });
    for (int column = first; column < std::min(first + scheme_.group, columns_); ++column) {
      const float value = value_of(scheme_.code, codes(row)[column]) - static_cast<float>(zero);
      out[order != nullptr ? (*order)[column] : column] = factor(row) * (scale * value + offset);
    }
  }
}

}  // namespace quire
