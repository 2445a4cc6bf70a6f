#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "program/quantized_rows.h"

namespace quire::cpu {

// The projections of a Linear as the right side of one product: a row of the checkpoint becomes a
// column. The columns are cut into panels, each of which lies in one piece. In a gated matrix, the
// two vectors of a panel hold the same columns of the two projections.
struct PackedMatrix {
  DType dtype;
  bool gated;
  int depth;  // Padded to whole chunks.
  int panel_columns;
  int panels;
  std::optional<Quantization> quantization;
  std::byte* data = nullptr;
  // Both are in the order of the columns, and may be empty.
  std::vector<float> bias;
  std::vector<float> factors;

  int chunks() const { return depth / kChunk; }
  // A product may start only at a multiple of this many chunks.
  int chunks_together() const { return quantization ? kSlabChunks : 1; }

  // In a panel.
  size_t bytes_before(int chunk) const {
    if (!quantization) return size_of(dtype) * kChunk * panel_columns * chunk;
    const Scheme& scheme = quantization->scheme;
    return slab_header_bytes(scheme, panel_columns) * ceil_div(chunk, kSlabChunks) +
           size_t{kChunk} / 8 * bits_of(scheme.code) * panel_columns * chunk;
  }
  size_t chunk_bytes() const { return bytes_before(kSlabChunks) / kSlabChunks; }  // On average.
  size_t panel_bytes() const { return bytes_before(chunks()); }
  std::byte* panel(int index) const { return data + index * panel_bytes(); }
  int outputs_per_panel() const { return gated ? panel_columns / 2 : panel_columns; }

  // In fp32 nothing is rounded.
  const Multiplier& multiplier(const Kernels& kernels) const {
    if (!quantization) return kernels.plain;
    return dtype == DType::f32 || quantization->scheme.code == Code::fp8 ? kernels.exact
                                                                         : kernels.rounded;
  }

  // Threads may put different columns at once.
  void put_column(int column, const QuantizedRows& rows, int row);
  void read_column(const Kernels& kernels, int column, std::span<float> out) const;
};

}  // namespace quire::cpu
