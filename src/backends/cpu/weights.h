#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/memory.h"
#include "backends/cpu/packed_matrix.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/table.h"
#include "program/backend.h"

namespace quire::cpu {

// A program's weights in memory.
class Weights {
 public:
  // Lays them out, and takes no memory yet. The program and the kernels must outlive this.
  Weights(const Program& program, const Kernels& kernels, const AdapterLimits& adapters = {});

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

  void declare(std::vector<op::Projection> projections, bool gated);
  void load_matrices(const WeightSource& source, ThreadPool& pool);
  void load_quantized(const WeightSource& source, ThreadPool& pool);
  void pack_bias(Entry& entry, const WeightSource& source) const;

  const Program& program_;
  const Kernels& kernels_;
  std::map<WeightId, Entry> matrices_;
  std::map<WeightId, Table> tables_;
  std::map<WeightId, std::vector<float>> floats_;
  std::vector<float> ones_;  // The scale of a norm that has none.
  size_t matrix_bytes_ = 0;
  Reservation memory_;
};

}  // namespace quire::cpu
