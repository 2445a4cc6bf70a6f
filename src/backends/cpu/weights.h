#pragma once

#include <compare>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/memory.h"
#include "backends/cpu/processor.h"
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

  size_t bytes() const { return matrix_bytes_; }
  void load(const WeightSource& source, ThreadPool& pool);

  const PackedMatrix& matrix(const op::Embed& op) const { return matrices_.at(parts_of(op)); }
  const PackedMatrix& matrix(const op::Linear& op) const { return matrices_.at(parts_of(op)); }
  // In the order of the packed columns. Null if there is none.
  const float* bias(const op::Linear& op) const;
  RowNorm norm(const std::optional<Norm>& norm) const;

 private:
  // Ops with equal parts share a matrix, as tied embeddings do.
  struct Parts {
    std::vector<WeightId> weights;
    bool gated;

    auto operator<=>(const Parts&) const = default;
  };

  static Parts parts_of(const op::Embed& op) { return {{op.table}, false}; }
  static Parts parts_of(const op::Linear& op);

  void declare(const Parts& parts, const Kernels& kernels);
  void load_matrices(const WeightSource& source, ThreadPool& pool);
  void load_scale(const std::optional<Norm>& norm, const WeightSource& source);
  void load_bias(const op::Linear& op, const WeightSource& source);

  const Program& program_;
  std::map<Parts, PackedMatrix> matrices_;
  std::map<WeightId, std::vector<float>> scales_;
  std::map<ValueId, std::vector<float>> biases_;  // By the output of the Linear.
  size_t matrix_bytes_ = 0;
  Reservation memory_;
};

}  // namespace quire::cpu
