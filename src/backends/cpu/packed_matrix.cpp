#include "backends/cpu/packed_matrix.h"

#include <cstring>

namespace quire::cpu {
namespace {

template <typename Element, DType kType>
void read_packed_column(const PackedMatrix& matrix, int column, std::span<float> out) {
  const int columns = matrix.panel_columns;
  const auto* panel = reinterpret_cast<const Element*>(matrix.panel(column / columns));
  for (int i = 0; i < std::ssize(out); ++i) {
    out[i] = to_float(panel[packed_index(i, column % columns, columns, pack_of(kType))]);
  }
}

void read_quantized_column(const PackedMatrix& matrix, const Kernels& kernels, int column,
                           std::span<float> out) {
  const int columns = matrix.panel_columns;
  const std::vector<int>* order = matrix.quantization->order.get();
  alignas(kCacheLine) float slab[kSlab * kMaxColumns];
  for (int i = 0; i < std::ssize(out); ++i) {
    if (i % kSlab == 0) {
      kernels.dequantize(matrix.quantization->scheme,
                         matrix.panel(column / columns) + matrix.bytes_before(i / kChunk),
                         std::min(kSlabChunks, matrix.chunks() - i / kChunk), slab);
    }
    out[order != nullptr ? (*order)[i] : i] =
        matrix.factors[column] * slab[i % kSlab * columns + column % columns];
  }
}

template <int kBits>
void put_chunks(const uint8_t* codes, int chunks, size_t lanes, std::byte* to) {
  for (int chunk = 0; chunk < chunks; ++chunk, codes += kChunk) {
    Quads quads;
    std::memcpy(quads.data(), codes, kChunk);
    const Quads words = squeezed(quads, kBits);
    for (int i = 0; i < kBits; ++i)
      std::memcpy(to + i * lanes * sizeof(uint32_t), &words[i], sizeof(uint32_t));
    to += lanes * kPanelVectors * kBits * sizeof(uint32_t);
  }
}

}  // namespace

void PackedMatrix::put_column(int column, const QuantizedRows& rows, int row) {
  const Scheme& scheme = rows.scheme();
  const int bits = bits_of(scheme.code);
  const auto put = bits == 4   ? put_chunks<4>
                   : bits == 5 ? put_chunks<5>
                   : bits == 6 ? put_chunks<6>
                               : put_chunks<8>;
  const size_t columns = panel_columns;
  const size_t lanes = columns / kPanelVectors;
  const size_t place = column % columns;
  const size_t first_code = slab_header_bytes(scheme, panel_columns) +
                            (place / lanes * bits * lanes + place % lanes) * sizeof(uint32_t);
  const int halves = scheme.halves();
  const int bytes = scheme.bytes();
  const size_t slab_bytes = bytes_before(kSlabChunks);
  factors[column] = rows.factor(row);
  std::byte* to = panel(column / panel_columns);
  for (int slab = 0; slab < rows.slabs(); ++slab) {
    std::byte* header = to + slab * slab_bytes;
    for (int i = 0; i < halves; ++i)
      reinterpret_cast<F16*>(header)[i * columns + place] = rows.halves(row, slab)[i];
    for (int i = 0; i < bytes; ++i)
      header[(sizeof(F16) * halves + i) * columns + place] = std::byte{rows.bytes(row, slab)[i]};
    put(rows.codes(row, slab), std::min(kSlabChunks, chunks() - slab * kSlabChunks), lanes,
        header + first_code);
  }
}

void PackedMatrix::read_column(const Kernels& kernels, int column, std::span<float> out) const {
  if (quantization) return read_quantized_column(*this, kernels, column, out);
  switch (dtype) {
    case DType::f32:
      return read_packed_column<float, DType::f32>(*this, column, out);
    case DType::f16:
      return read_packed_column<F16, DType::f16>(*this, column, out);
    case DType::bf16:
      return read_packed_column<Bf16, DType::bf16>(*this, column, out);
  }
}

}  // namespace quire::cpu
