#include "backends/cpu/weights.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/transpose.h"
#include "base/error.h"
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

std::vector<Run> runs_of_panel(const Program& program, std::span<const op::Projection> projections,
                               const PackedMatrix& matrix, int panel) {
  const int width = matrix.outputs_per_panel();
  std::vector<Run> runs;
  int start = panel * width;  // Of the panel, counted from the projection's first row.
  for (int projection = 0; projection < std::ssize(projections); ++projection) {
    const int rows = program[projections[projection].weight].rows;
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

}  // namespace

Weights::Weights(const Program& program, const Kernels& kernels, const AdapterLimits& adapters)
    : program_(program), kernels_(kernels) {
  const Overloaded declare_matrices{
      [&](const op::Linear& op) {
        declare(op.projections, op.gated && !adapters.covers_any(op.projections));
      },
      [&](const op::HeadLinear& op) {
        for (const WeightId weight : op.weights) declare({{weight}}, false);
      },
      [&](const op::Mixture& op) {
        declare({op.router}, false);
        for (const op::Mixture::Expert& expert : op.experts) {
          const std::vector pair{expert.gate, expert.up};
          declare(pair, !adapters.covers_any(pair));
          declare({expert.down}, false);
        }
      },
      [](const auto&) {},
  };
  for (const Op& op : program.ops) std::visit(declare_matrices, op);
  for (const op::Embed* op : program.all<op::Embed>()) {
    if (matrices_.contains(op->table)) continue;
    if (program[op->table].quantization) {
      declare({{op->table}}, false);
    } else {
      tables_.try_emplace(op->table, program[op->table], kernels.dtype);
    }
  }
  for (const op::EmbedGrid* op : program.all<op::EmbedGrid>())
    tables_.try_emplace(op->table, program[op->table], kernels.dtype);
  for (const auto& [id, entry] : matrices_)
    matrix_bytes_ += entry.packed.panels * entry.packed.panel_bytes();
  for (const ValueSpec& value : program.values)
    ones_.resize(std::max<size_t>(ones_.size(), value.width), 1);
}

void Weights::declare(std::vector<op::Projection> projections, bool gated) {
  int columns = 0;
  for (const op::Projection& projection : projections) columns += program_[projection.weight].rows;
  const WeightId first = projections.front().weight;
  Entry& entry = matrices_[first];
  QUIRE_CHECK(entry.projections.empty() || entry.projections.size() + projections.size() == 2);
  entry = {std::move(projections),
           {.dtype = kernels_.dtype,
            .gated = gated,
            .depth = round_up(program_[first].columns, kChunk),
            .panel_columns = kernels_.panel_columns(),
            .panels = ceil_div(columns, kernels_.panel_columns()),
            .quantization = program_[first].quantization}};
}

size_t Weights::bytes() const {
  size_t total = matrix_bytes_;
  for (const auto& [id, table] : tables_) total += table.bytes();
  return total;
}

void Weights::load(const WeightSource& source, ThreadPool& pool) {
  for (auto& [id, table] : tables_) table.load(source, pool);
  load_matrices(source, pool);
  load_quantized(source, pool);
  for (auto& [id, entry] : matrices_) pack_bias(entry, source);
  for (int i = 0; i < std::ssize(program_.weights); ++i) {
    const WeightSpec& weight = program_.weights[i];
    if (weight.role != WeightSpec::Role::matrix) floats_[WeightId{i}] = read_vector(source, weight);
  }
  for (const op::Convolve* op : program_.all<op::Convolve>()) {
    const WeightSpec& weight = program_[op->weight];
    const std::vector<float> by_channel = read_vector(source, weight);
    std::vector<float>& by_tap = floats_[op->weight] = by_channel;
    for (size_t i = 0; i < by_tap.size(); ++i) {
      by_tap[i % weight.columns * weight.rows + i / weight.columns] = by_channel[i];
    }
  }
}

void Weights::load_matrices(const WeightSource& source, ThreadPool& pool) {
  struct Task {
    const Entry* entry;
    int panel;
  };
  std::vector<Task> tasks;
  memory_ = Reservation(matrix_bytes_, Reservation::Pages::huge);
  std::byte* next = memory_.data();
  for (auto& [id, entry] : matrices_) {
    entry.packed.data = next;
    next = entry.packed.panel(entry.packed.panels);
    if (entry.packed.quantization) continue;
    for (int panel = 0; panel < entry.packed.panels; ++panel) tasks.push_back({&entry, panel});
  }

  std::vector<std::vector<std::byte>> buffers(pool.size());
  pool.for_each(static_cast<int>(tasks.size()), [&](int index, int thread) {
    const auto& [projections, matrix] = *tasks[index].entry;
    const int panel = tasks[index].panel;
    for (const Run& run : runs_of_panel(program_, projections, matrix, panel)) {
      const WeightSpec& weight = program_[projections[run.projection].weight];
      load_run(source, weight, run, matrix, panel, buffers[thread]);
    }
  });
}

// Many rows at a time, as some formats store a matrix by its columns.
void Weights::load_quantized(const WeightSource& source, ThreadPool& pool) {
  constexpr int kRowsPerTask = 512;
  struct Task {
    PackedMatrix* matrix;
    const WeightSpec* weight;
    int first_row;
    int place;  // The column of the weight's first row.
  };
  std::vector<Task> tasks;
  for (auto& [id, entry] : matrices_) {
    PackedMatrix& matrix = entry.packed;
    if (!matrix.quantization) continue;
    matrix.factors.resize(static_cast<size_t>(matrix.panels) * matrix.panel_columns);
    int place = 0;
    for (const op::Projection& projection : entry.projections) {
      const WeightSpec& weight = program_[projection.weight];
      for (int row = 0; row < weight.rows; row += kRowsPerTask)
        tasks.push_back({&matrix, &weight, row, place});
      place += matrix.gated ? matrix.outputs_per_panel() : weight.rows;
    }
  }
  pool.for_each(static_cast<int>(tasks.size()), [&](int index, int) {
    const auto [matrix, weight, first_row, place] = tasks[index];
    const QuantizedRows rows = source.read_quantized(
        *weight, {first_row, std::min(kRowsPerTask, weight->rows - first_row)},
        {0, weight->columns});
    const int width = matrix->outputs_per_panel();
    for (int i = 0, row = first_row; i < rows.rows(); ++i, ++row)
      matrix->put_column(place + row / width * matrix->panel_columns + row % width, rows, i);
  });
}

void Weights::pack_bias(Entry& entry, const WeightSource& source) const {
  auto& [projections, packed] = entry;
  for (int projection = 0; projection < std::ssize(projections); ++projection) {
    const std::optional<WeightId> id = projections[projection].bias;
    if (!id) continue;
    const std::vector<float> values = read_vector(source, program_[*id]);
    packed.bias.resize(static_cast<size_t>(packed.panels) * packed.panel_columns);
    for (int panel = 0; panel < packed.panels; ++panel) {
      for (const Run& run : runs_of_panel(program_, projections, packed, panel)) {
        if (run.projection != projection) continue;
        std::copy_n(&values[run.first_row], run.count,
                    &packed.bias[panel * packed.panel_columns + run.first_column]);
      }
    }
  }
}

void Weights::read_row(WeightId table, int row, std::span<float> out) const {
  const auto alone = tables_.find(table);
  if (alone != tables_.end()) return alone->second.read_row(row, out);
  matrix(table).read_column(kernels_, row, out);
}

const float* Weights::floats(std::optional<WeightId> id) const {
  return id ? floats_.at(*id).data() : nullptr;
}

RowNorm Weights::norm(const std::optional<Norm>& norm) const {
  if (!norm) return {};
  if (!norm->scale) return {ones_.data(), norm->epsilon};
  return {floats(norm->scale), norm->epsilon, norm->offset};
}

}  // namespace quire::cpu
