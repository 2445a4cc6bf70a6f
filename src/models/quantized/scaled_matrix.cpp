#include "models/quantized/scaled_matrix.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/rounding.h"

namespace quire::models {
namespace {

bool holds_nan(std::span<const uint8_t> e4m3) {
  uint8_t largest = 0;
  for (const uint8_t code : e4m3) largest = std::max<uint8_t>(largest, code & 0x7f);
  return largest == 0x7f;
}

}  // namespace

int64_t ScaledMatrix::scale_row(int64_t row) const {
  if (scales.rows == 1) return 0;
  return row / shape.outputs * ceil_div(shape.outputs, block_height) +
         row % shape.outputs / block_height;
}

// The row's factor takes a power of two, so that scales of any range fit fp16.
void ScaledMatrix::put_scales(std::span<const float> of_blocks, const uint8_t* block_zeros,
                              int first_column, QuantizedRows& out, int row) const {
  const Scheme& scheme = quantization.scheme;
  float largest = 0;
  for (const float scale : of_blocks) {
    if (!std::isfinite(scale) || (scheme.scaling == Scaling::tiny && scale < 0))
      throw Error("{} holds a scale of {}", scales.tensor->file->path().string(), scale);
    largest = std::max(largest, std::abs(scale));
  }
  if (scheme.scaling == Scaling::row) {
    out.factor(row) *= of_blocks[0];
    return;
  }
  const int exponent =
      scheme.scaling == Scaling::tiny ? 8 : std::ilogb(std::max(largest, 0x1p-126F));
  const float inverse = std::ldexp(1.0F, -exponent);
  out.factor(row) = std::ldexp(out.factor(row), exponent);
  for (int group = 0; group * scheme.group < out.columns(); ++group) {
    const int block = (first_column % block_width + group * scheme.group) / block_width;
    if (scheme.scaling == Scaling::tiny) {
      out.bytes(row)[group] = to_fp8(std::abs(of_blocks[block]));
    } else {
      out.halves(row)[group] = to_f16(of_blocks[block] * inverse);
    }
    if (zeros) out.bytes(row)[group] = block_zeros[block] ^ (is_signed ? 0x80 : 0);
  }
}

QuantizedRows ScaledMatrix::read(int64_t first_row, int rows, Range columns) const {
  QuantizedRows out(quantization.scheme, rows, columns.count);
  codes.read(first_row, rows, columns, out.codes(0), static_cast<size_t>(out.slabs()) * kSlab);

  const int64_t first = scale_row(first_row);
  const auto count = static_cast<int>(scale_row(first_row + rows - 1) + 1 - first);
  const int first_block = columns.first / block_width;
  const Range blocks{first_block, ceil_div(columns.end(), block_width) - first_block};
  const size_t width = blocks.count;
  const std::vector<float> all_scales = scales.read(first, count, blocks);
  std::vector<uint8_t> all_zeros(all_scales.size());
  if (zeros) zeros->read(first, count, blocks, all_zeros.data(), width);

  std::vector<uint8_t> by_input;
  for (int row = 0; row < rows; ++row) {
    const std::span own(out.codes(row), columns.count);
    if (quantization.scheme.code == Code::fp8 && holds_nan(own))
      throw Error("{} holds a weight in FP8 that is NaN", codes.tensor->file->path().string());
    if (is_signed) {
      for (uint8_t& code : own) code ^= 0x80;
    }
    if (quantization.order) {
      by_input.assign(own.begin(), own.end());
      std::ranges::transform(*quantization.order, own.begin(),
                             [&](int input) { return by_input[input]; });
    }
    out.factor(row) = factors[(first_row + row) / shape.outputs % factors.size()];
    const size_t start = (scale_row(first_row + row) - first) * width;
    put_scales(std::span(all_scales).subspan(start, width), &all_zeros[start], columns.first, out,
               row);
  }
  return out;
}

}  // namespace quire::models
