#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/range.h"
#include "program/quantization.h"

namespace quire {

// Some rows of a quantized matrix on their way to a back end: a byte for each code, and padded
// with zeros to whole slabs. With float codes, no scale exceeds 2.
class QuantizedRows {
 public:
  QuantizedRows(Scheme scheme, int rows, int columns);

  const Scheme& scheme() const { return scheme_; }
  int rows() const { return static_cast<int>(factors_.size()); }
  int columns() const { return columns_; }
  int slabs() const { return slabs_; }

  float& factor(int row) { return factors_[row]; }
  float factor(int row) const { return factors_[row]; }

  // Each of these runs on to the end of the row.
  uint8_t* codes(int row, int slab = 0) { return &codes_[index(row, slab) * kSlab]; }
  const uint8_t* codes(int row, int slab = 0) const { return &codes_[index(row, slab) * kSlab]; }
  F16* halves(int row, int slab = 0) { return halves_.data() + index(row, slab) * slab_halves_; }
  const F16* halves(int row, int slab = 0) const {
    return halves_.data() + index(row, slab) * slab_halves_;
  }
  uint8_t* bytes(int row, int slab = 0) { return bytes_.data() + index(row, slab) * slab_bytes_; }
  const uint8_t* bytes(int row, int slab = 0) const {
    return bytes_.data() + index(row, slab) * slab_bytes_;
  }

  // `from` may be wider. If its groups have scales, `first_column` starts a slab.
  void copy_row(int row, const QuantizedRows& from, int from_row, int first_column = 0);

  QuantizedRows cut(Range columns) &&;

  // A row's weights, by input. `order` is that of the Quantization, and may be null.
  void dequantize(int row, const std::vector<int>* order, std::span<float> out) const;

 private:
  size_t index(int row, int slab) const { return static_cast<size_t>(row) * slabs_ + slab; }

  Scheme scheme_;
  int columns_;
  int slabs_;
  int slab_halves_;
  int slab_bytes_;
  std::vector<float> factors_;
  std::vector<uint8_t> codes_;
  std::vector<F16> halves_;
  std::vector<uint8_t> bytes_;
};

// Back ends keep 32 codes as eight quads, each a word with a code in every byte. Squeezed, they
// take a word for each bit of a code. Word i < 4 then has the low four bits of quad i, under those
// of quad i + 4. Further words have the remaining bits of each quad in turn, lowest first.
using Quads = std::array<uint32_t, 8>;

constexpr Quads squeezed(const Quads& quads, int bits) {
  if (bits == 8) return quads;
  constexpr uint32_t kLow = 0x0f0f0f0f;
  Quads words{};
  for (int i = 0; i < 8; ++i) {
    words[i % 4] |= (quads[i] & kLow) << i / 4 * 4;
    const int place = i * (bits - 4);
    words[4 + place / 8] |= (quads[i] >> 4 & kLow) << place % 8;
  }
  return words;
}

}  // namespace quire
