#include "backends/cpu/linear.h"

#include <array>

namespace quire::cpu {
namespace {

// How far ahead of a lone tile its weights are requested.
constexpr size_t kStreamAhead = 8192;

size_t partial_floats(const Kernels& kernels) {
  return size_t{LinearPlan::kMaxGroupPanels} * LinearPlan::kMaxBandTiles * kernels.tile_rows *
         kernels.panel_columns();
}

Matrix from(const Matrix& matrix, int row, int column) {
  if (matrix.data == nullptr) return {};
  return {matrix[row].data() + column, matrix.stride, matrix.width - column};
}

// All of a TileProduct that says where its results go.
TileProduct results_of(const LinearJob& job, int first_row, int panel) {
  const PackedMatrix& weights = *job.weights;
  const int column = panel * weights.outputs_per_panel();
  return {.bias = job.bias != nullptr ? job.bias + panel * weights.panel_columns : nullptr,
          .gated = weights.gated,
          .residual = from(job.residual, first_row, column),
          .out = from(job.out, first_row, column)};
}

}  // namespace

LinearRunner::LinearRunner(Processor& processor, int max_rows, int max_depth)
    : processor_(processor),
      operands_(processor.kernels.operand_size * max_rows * round_up(max_depth, kChunk),
                Reservation::Pages::huge),
      partials_(processor.pool.size() * partial_floats(processor.kernels) * sizeof(float)) {}

void LinearRunner::run(const LinearJob& job, int rows) {
  if (rows == 0) return;
  const LinearPlan plan(processor_.kernels, processor_.pool.size(), *job.weights, rows);
  pack(job, plan);
  processor_.pool.for_each(plan.tasks(), [&](int task, int thread) {
    float* partials = partials_.as<float>() + thread * partial_floats(processor_.kernels);
    if (plan.tiles == 1) {
      stream(job, rows, plan.panels_of(task), partials);
    } else {
      multiply(job, plan, task, partials);
    }
  });
}

std::byte* LinearRunner::tile_at(int first_row, const PackedMatrix& weights) const {
  return operands_.data() + processor_.kernels.operand_size * first_row * weights.depth;
}

void LinearRunner::pack(const LinearJob& job, const LinearPlan& plan) {
  processor_.for_each_row(plan.tiles, plan.rows_of(0).size() * job.in.width, [&](int tile) {
    const Share rows = plan.rows_of(tile);
    for (int row = 0; row < rows.size(); ++row) {
      processor_.kernels.pack_row(job.in[rows.first + row], job.norm, row, rows.size(),
                                  tile_at(rows.first, *job.weights));
    }
  });
}

// For one tile, which the weights pass only once.
void LinearRunner::stream(const LinearJob& job, int rows, Share panels, float* sums) const {
  const PackedMatrix& weights = *job.weights;
  const auto product_of = [&](int panel) {
    TileProduct product = results_of(job, 0, panel);
    product.operands = tile_at(0, weights);
    product.rows = rows;
    product.weights = weights.panel(panel);
    product.chunks = weights.depth / kChunk;
    product.upcoming = product.weights + kStreamAhead;
    product.upcoming_bytes_per_chunk = static_cast<int>(weights.chunk_bytes());
    product.partial = sums;
    product.finishes = true;
    return product;
  };
  const int pairs = rows <= kMaxPairedRows ? panels.size() / 2 : 0;
  for (int panel = panels.first; panel < panels.first + pairs; ++panel) {
    processor_.kernels.multiply_pair(std::array{product_of(panel), product_of(panel + pairs)});
  }
  for (int panel = panels.first + 2 * pairs; panel < panels.end; ++panel) {
    processor_.kernels.multiply(product_of(panel));
  }
}

void LinearRunner::multiply(const LinearJob& job, const LinearPlan& plan, int task,
                            float* partials) const {
  const Kernels& kernels = processor_.kernels;
  const PackedMatrix& weights = *job.weights;
  const Share band = plan.tiles_of(task);
  const Share group = plan.panels_of(task);
  const size_t chunk_bytes = weights.chunk_bytes();

  for (int stretch = 0; stretch < plan.stretches; ++stretch) {
    const Share chunks(weights.depth / kChunk, plan.stretches, stretch);
    const bool finishes = stretch + 1 == plan.stretches;
    const std::byte* after_group =
        finishes ? weights.panel(group.end) : weights.panel(group.first) + chunks.end * chunk_bytes;
    float* partial = partials;

    for (int panel = group.first; panel < group.end; ++panel) {
      const std::byte* current = weights.panel(panel) + chunks.first * chunk_bytes;
      // The band's tiles each request a part of the weights that come next, so that memory works
      // all the while that the multipliers do.
      const std::byte* next = panel + 1 < group.end ? current + weights.panel_bytes() : after_group;
      const size_t request_bytes = ceil_div(chunk_bytes, band.size());
      if (band.size() == 1) next = current + kStreamAhead;

      for (int tile = band.first; tile < band.end; ++tile) {
        const Share rows = plan.rows_of(tile);
        TileProduct product = results_of(job, rows.first, panel);
        product.operands = tile_at(rows.first, weights) +
                           kernels.operand_size * kChunk * rows.size() * chunks.first;
        product.rows = rows.size();
        product.weights = current;
        product.chunks = chunks.size();
        product.upcoming = next + (tile - band.first) * request_bytes * chunks.size();
        product.upcoming_bytes_per_chunk = static_cast<int>(request_bytes);
        product.partial = partial;
        product.resumes = stretch > 0;
        product.finishes = finishes;
        kernels.multiply(product);
        if (plan.stretches > 1) partial += rows.size() * weights.panel_columns;
      }
    }
  }
}

}  // namespace quire::cpu
