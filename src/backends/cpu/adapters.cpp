#include "backends/cpu/adapters.h"

#include <algorithm>
#include <array>

#include "backends/cpu/transpose.h"

namespace quire::cpu {
namespace {

PackedMatrix lay_out(const Kernels& kernels, int rows, int columns) {
  return {.dtype = kernels.dtype,
          .gated = false,
          .depth = round_up(columns, kChunk),
          .panel_columns = kernels.panel_columns(),
          .panels = ceil_div(rows, kernels.panel_columns())};
}

// Returns the end of its memory.
std::byte* pack(PackedMatrix& matrix, std::byte* memory, std::span<const std::byte> values,
                int rows) {
  matrix.data = memory;
  const size_t row_bytes = values.size() / rows;
  const size_t pack_bytes = pack_of(matrix.dtype) * size_of(matrix.dtype);
  for (int panel = 0, first = 0; first < rows; ++panel, first += matrix.panel_columns) {
    transpose({&values[first * row_bytes], row_bytes},
              {matrix.panel(panel), matrix.panel_columns * pack_bytes},
              std::min(matrix.panel_columns, rows - first), pack_bytes);
  }
  return matrix.panel(matrix.panels);
}

std::vector<float> floats_of(std::span<const std::byte> values, DType type) {
  std::vector<float> floats(values.size() / size_of(type));
  convert(values, type, std::as_writable_bytes(std::span(floats)), DType::f32);
  return floats;
}

}  // namespace

AdapterRunner::AdapterRunner(const Program& program, const StepLimits& limits,
                             const AdapterLimits& adapters, Processor& processor,
                             LinearRunner& linear)
    : program_(program),
      limits_(adapters),
      processor_(processor),
      linear_(linear),
      slots_(adapters.slots) {
  for (const op::Linear* op : program.all<op::Linear>())
    reserve(op->projections, limits.most_rows(program[op->out]));
  for (const op::Mixture* op : program.all<op::Mixture>()) {
    const size_t rows = limits.most_rows(program[op->out]);
    const auto& [gate, up, down] = op->experts[0];
    reserve({&op->router, 1}, rows);
    reserve(std::array{gate, up}, rows * op->routing.chosen);
    reserve({&down, 1}, rows * op->routing.chosen);
  }
  low_rank_.emplace(processor, operands_);
}

void AdapterRunner::reserve(std::span<const op::Projection> projections, size_t rows) {
  if (!limits_.covers_any(projections)) return;
  int width = 0;
  for (const op::Projection& projection : projections) width += program_[projection.weight].rows;
  unfinished_.reserve(rows, width);
  changes_.reserve(rows, width);
  narrow_.reserve(rows, limits_.rank);
  const int depth = std::max(program_[projections[0].weight].columns, limits_.rank);
  operands_ = std::max(operands_, rows * round_up(depth, kChunk));
}

void AdapterRunner::load(int slot, const Adapter& adapter) {
  const Kernels& kernels = processor_.kernels;
  Slot& own = slots_.at(slot) = {};
  size_t bytes = 0;
  for (const auto& [site, part] : adapter.parts) {
    const WeightSpec& weight = program_[site.weight];
    Factors& factors = own.factors[site] = {.rank = part.rank};
    if (site.is_table) {
      factors.table = floats_of(part.down, kernels.dtype);
      const std::vector<float> up = factors.table_up = floats_of(part.up, kernels.dtype);
      for (size_t i = 0; i < up.size(); ++i)
        factors.table_up[i % part.rank * weight.columns + i / part.rank] = up[i];
      continue;
    }
    factors.down = lay_out(kernels, part.rank, weight.columns);
    factors.up = lay_out(kernels, weight.rows, part.rank);
    for (const PackedMatrix* matrix : {&factors.down, &factors.up})
      bytes += matrix->panels * matrix->panel_bytes();
  }
  own.memory = Reservation(bytes, Reservation::Pages::huge);
  std::byte* next = own.memory.data();
  for (auto& [site, factors] : own.factors) {
    if (site.is_table) continue;
    next = pack(factors.down, next, adapter.find(site)->down, factors.rank);
    next = pack(factors.up, next, adapter.find(site)->up, program_[site.weight].rows);
  }
}

void AdapterRunner::adapt_row(int slot, WeightId table, int token, std::span<float> row) const {
  if (slot == Span::kNoAdapter) return;
  const auto found = slots_[slot].factors.find({table, true});
  if (found == slots_[slot].factors.end()) return;
  const Factors& factors = found->second;
  const size_t rank = factors.rank;
  for (size_t i = 0; i < rank; ++i) {
    processor_.kernels.blend(row, 1, &factors.table_up[i * row.size()],
                             factors.table[token * rank + i], row.data());
  }
}

void AdapterRunner::run(std::span<const AdaptedJob> jobs) {
  products_.clear();
  for (const AdaptedJob& one : jobs) products_.push_back(one.job);
  const AdaptedJob& first = jobs.front();
  if (!limits_.covers_any(first.projections)) return linear_.run(products_);

  // An activation must see the change, so it waits.
  const bool waits = first.gated || !first.job.activation.is_identity();
  const Matrix unfinished = unfinished_.matrix(first.job.out.width * (first.gated ? 2 : 1));
  for (size_t i = 0, row = 0; waits && i < jobs.size(); row += products_[i++].rows) {
    products_[i].activation = {};
    products_[i].residual = {};
    products_[i].out = unfinished.from(row);
  }
  linear_.run(products_);
  sort_rows(jobs);
  for (int i = 0, column = 0; !groups_.empty() && i < std::ssize(first.projections); ++i) {
    add_changes(jobs, i, column);
    column += program_[first.projections[i].weight].rows;
  }
  if (waits) finish(jobs);
}

void AdapterRunner::sort_rows(std::span<const AdaptedJob> jobs) {
  groups_.clear();
  inputs_.clear();
  outputs_.clear();
  for (size_t i = 0; i < jobs.size(); ++i) {
    const auto& [job, projections, gated, adapters] = jobs[i];
    const auto start = static_cast<int>(outputs_.size());
    for (int row = 0; row < job.rows; ++row) {
      if (adapters[row] != Span::kNoAdapter) outputs_.push_back(row);
    }
    std::ranges::stable_sort(std::span(outputs_).subspan(start), {},
                             [slots = adapters](int row) { return slots[row]; });
    for (int place = start; place < std::ssize(outputs_); ++place) {
      const int row = outputs_[place];
      if (place == start || adapters[row] != groups_.back().slot)
        groups_.push_back({i, adapters[row], place, 0});
      ++groups_.back().count;
      inputs_.push_back(job.picks != nullptr ? job.picks[row] : row);
    }
  }
}

// Of one projection, whose results start at `column`.
void AdapterRunner::add_changes(std::span<const AdaptedJob> jobs, size_t projection, int column) {
  const Matrix narrow = narrow_.matrix(limits_.rank);
  const Matrix changes = changes_.matrix(program_[jobs[0].projections[projection].weight].rows);
  std::vector<LinearJob> downs;
  std::vector<LinearJob> ups;
  std::vector<float*> targets;
  for (const Group& group : groups_) {
    const std::map<Site, Factors>& all = slots_[group.slot].factors;
    const auto found = all.find({jobs[group.job].projections[projection].weight});
    if (found == all.end()) continue;
    const LinearJob& job = products_[group.job];
    const Factors& factors = found->second;
    const Matrix between = narrow.from(targets.size()).columns(0, factors.rank);
    downs.push_back({.rows = group.count,
                     .in = job.in,
                     .picks = &inputs_[group.first],
                     .norm = job.norm,
                     .weights = &factors.down,
                     .out = between});
    ups.push_back({.rows = group.count,
                   .in = between,
                   .weights = &factors.up,
                   .out = changes.from(targets.size())});
    for (const int row : std::span(outputs_).subspan(group.first, group.count))
      targets.push_back(job.out.from(row, column).data);
  }
  low_rank_->run(downs);
  low_rank_->run(ups);
  processor_.for_each_row(static_cast<int>(targets.size()), changes.width, [&](int row) {
    processor_.kernels.blend(changes[row], 1, targets[row], 1, targets[row]);
  });
}

void AdapterRunner::finish(std::span<const AdaptedJob> jobs) {
  const Kernels& kernels = processor_.kernels;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const LinearJob& job = jobs[i].job;
    const int width = job.out.width;
    processor_.for_each_row(job.rows, width, [&](int row) {
      const std::span<float> product = products_[i].out[row].first(width);
      const bool adds = job.residual.data != nullptr;
      float* out = job.out[row].data();
      kernels.activate(product, job.activation, jobs[i].gated ? product.data() + width : nullptr,
                       adds ? product.data() : out);
      if (adds) kernels.blend(product, 1, job.residual[row].data(), 1, out);
    });
  }
}

}  // namespace quire::cpu
