#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/memory.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/table.h"
#include "program/backend.h"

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
  std::byte* data = nullptr;
  std::vector<float> bias;  // In the order of the columns. It may be empty.

  size_t chunk_bytes() const { return size_of(dtype) * kChunk * panel_columns; }
  size_t panel_bytes() const { return chunk_bytes() * (depth / kChunk); }
  std::byte* panel(int index) const { return data + index * panel_bytes(); }
  int outputs_per_panel() const { return gated ? panel_columns / 2 : panel_columns; }

  void read_column(int column, std::span<float> out) const;
};

// A program's weights in memory.
class Weights {
 public:
  // Lays them out, and takes no memory yet. The program must outlive this.
  Weights(const Program& program, const Kernels& kernels);

  size_t bytes() const;
  void load(const WeightSource& source, ThreadPool& pool);

  // The matrix that starts with this weight. Ops may share one, as tied embeddings do.
  const PackedMatrix& matrix(WeightId first) const { return matrices_.at(first).packed; }
  void read_row(WeightId table, int row, std::span<float> out) const;
  // Null for no weight. The taps of a convolution come tap by tap.
  const float* floats(std::optional<WeightId> id) const;
  RowNorm norm(const std::optional<Norm>& norm) const;

 private:
  struct Entry {
    std::vector<op::Projection> projections;
    PackedMatrix packed;
  };

  void declare(std::vector<op::Projection> projections, bool gated, const Kernels& kernels);
  void load_matrices(const WeightSource& source, ThreadPool& pool);
  void pack_bias(Entry& entry, const WeightSource& source) const;

  const Program& program_;
  std::map<WeightId, Entry> matrices_;
  std::map<WeightId, Table> tables_;
  std::map<WeightId, std::vector<float>> floats_;
  std::vector<float> ones_;  // The scale of a norm that has none.
  size_t matrix_bytes_ = 0;
  Reservation memory_;
};

}  // namespace quire::cpu
