#include "backends/cpu/weights.h"

#include <algorithm>

#include "backends/cpu/transpose.h"
#include "base/overloaded.h"

namespace quire::cpu {
namespace {

// Consecutive rows of one projection, which are consecutive columns of a panel.
struct Run {
  int projection;
  int first_row;
  int first_column;
  int count;
};

std::vector<Run> runs_of_panel(const Program& program, std::span<const WeightId> projections,
                               const PackedMatrix& matrix, int panel) {
  const int width = matrix.outputs_per_panel();
  std::vector<Run> runs;
  int start = panel * width;  // Of the panel, counted from the projection's first row.
  for (int projection = 0; projection < std::ssize(projections); ++projection) {
    const int rows = program[projections[projection]].rows;
    const int first = std::max(start, 0);
    const int end = std::min(start + width, rows);
    const int column = matrix.gated ? projection * width : first - start;
    if (first < end) runs.push_back({projection, first, column, end - first});
    if (!matrix.gated) start -= rows;
  }
  return runs;
}

void load_run(const WeightSource& source, const WeightSpec& weight, const Run& run,
              const PackedMatrix& matrix, int panel, std::vector<std::byte>& rows) {
  const size_t row_bytes = weight.columns * size_of(matrix.dtype);
  const size_t pack_bytes = pack_of(matrix.dtype) * size_of(matrix.dtype);
  rows.resize(run.count * row_bytes);
  source.read(weight, run.first_row, matrix.dtype, rows);
  transpose(
      {rows.data(), row_bytes},
      {matrix.panel(panel) + run.first_column * pack_bytes, matrix.panel_columns * pack_bytes},
      run.count, pack_bytes);
}

std::vector<float> read_vector(const WeightSource& source, const WeightSpec& weight) {
  std::vector<float> values(static_cast<size_t>(weight.rows) * weight.columns);
  source.read(weight, 0, DType::f32, std::as_writable_bytes(std::span(values)));
  return values;
}

template <typename Element, DType kType>
void read_packed_column(const PackedMatrix& matrix, int column, std::span<float> out) {
  const int columns = matrix.panel_columns;
  const auto* panel = reinterpret_cast<const Element*>(matrix.panel(column / columns));
  for (int i = 0; i < std::ssize(out); ++i) {
    out[i] = to_float(panel[packed_index(i, column % columns, columns, pack_of(kType))]);
  }
}

}  // namespace

void PackedMatrix::read_column(int column, std::span<float> out) const {
  switch (dtype) {
    case DType::f32:
      return read_packed_column<float, DType::f32>(*this, column, out);
    case DType::f16:
      return read_packed_column<F16, DType::f16>(*this, column, out);
    case DType::bf16:
      return read_packed_column<Bf16, DType::bf16>(*this, column, out);
  }
}

Weights::Weights(const Program& program, const Kernels& kernels) : program_(program) {
  for (const Op& op : program.ops) {
    if (const auto* embed = std::get_if<op::Embed>(&op)) declare(parts_of(*embed), kernels);
    if (const auto* linear = std::get_if<op::Linear>(&op)) declare(parts_of(*linear), kernels);
  }
}

Weights::Parts Weights::parts_of(const op::Linear& op) {
  Parts parts{.gated = op.gate.has_value()};
  for (const op::Projection& projection : op.projections) {
    parts.weights.push_back(projection.weight);
  }
  return parts;
}

void Weights::declare(const Parts& parts, const Kernels& kernels) {
  int columns = 0;
  for (const WeightId weight : parts.weights) columns += program_[weight].rows;
  const PackedMatrix matrix{.dtype = kernels.dtype,
                            .gated = parts.gated,
                            .depth = round_up(program_[parts.weights.front()].columns, kChunk),
                            .panel_columns = kernels.panel_columns(),
                            .panels = ceil_div(columns, kernels.panel_columns())};
  if (matrices_.emplace(parts, matrix).second) {
    matrix_bytes_ += matrix.panels * matrix.panel_bytes();
  }
}

void Weights::load(const WeightSource& source, ThreadPool& pool) {
  load_matrices(source, pool);
  const Overloaded load_vectors{
      [&](const op::RmsNorm& op) { load_scale(op.norm, source); },
      [&](const op::Linear& op) {
        load_scale(op.norm, source);
        load_bias(op, source);
      },
      [&](const op::Attention& op) {
        load_scale(op.query_norm, source);
        load_scale(op.key_norm, source);
      },
      [](const auto&) {},
  };
  for (const Op& op : program_.ops) std::visit(load_vectors, op);
}

void Weights::load_matrices(const WeightSource& source, ThreadPool& pool) {
  struct Task {
    std::span<const WeightId> weights;
    const PackedMatrix* matrix;
    int panel;
  };
  std::vector<Task> tasks;
  memory_ = Reservation(matrix_bytes_, Reservation::Pages::huge);
  std::byte* next = memory_.data();
  for (auto& [parts, matrix] : matrices_) {
    matrix.data = next;
    next = matrix.panel(matrix.panels);
    for (int panel = 0; panel < matrix.panels; ++panel) {
      tasks.push_back({parts.weights, &matrix, panel});
    }
  }

  std::vector<std::vector<std::byte>> buffers(pool.size());
  pool.for_each(static_cast<int>(tasks.size()), [&](int index, int thread) {
    const auto& [weights, matrix, panel] = tasks[index];
    for (const Run& run : runs_of_panel(program_, weights, *matrix, panel)) {
      load_run(source, program_[weights[run.projection]], run, *matrix, panel, buffers[thread]);
    }
  });
}

void Weights::load_scale(const std::optional<Norm>& norm, const WeightSource& source) {
  if (norm) scales_[norm->scale] = read_vector(source, program_[norm->scale]);
}

void Weights::load_bias(const op::Linear& op, const WeightSource& source) {
  const Parts parts = parts_of(op);
  const PackedMatrix& packed = matrices_.at(parts);
  for (int projection = 0; projection < std::ssize(op.projections); ++projection) {
    const std::optional<WeightId> id = op.projections[projection].bias;
    if (!id) continue;
    const std::vector<float> values = read_vector(source, program_[*id]);
    std::vector<float>& bias = biases_[op.out];
    bias.resize(static_cast<size_t>(packed.panels) * packed.panel_columns);
    for (int panel = 0; panel < packed.panels; ++panel) {
      for (const Run& run : runs_of_panel(program_, parts.weights, packed, panel)) {
        if (run.projection != projection) continue;
        std::copy_n(&values[run.first_row], run.count,
                    &bias[panel * packed.panel_columns + run.first_column]);
      }
    }
  }
}

const float* Weights::bias(const op::Linear& op) const {
  const auto found = biases_.find(op.out);
  return found == biases_.end() ? nullptr : found->second.data();
}

RowNorm Weights::norm(const std::optional<Norm>& norm) const {
  if (!norm) return {};
  return {scales_.at(norm->scale).data(), norm->epsilon};
}

}  // namespace quire::cpu
