#include "backends/cpu/linear.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace quire::cpu {
namespace {

// How far ahead of a lone tile its weights are requested.
constexpr size_t kStreamAhead = 8192;

size_t partial_floats(const Kernels& kernels) {
  return size_t{LinearPlan::kMaxGroupPanels} * LinearPlan::kMaxBandTiles * kernels.tile_rows *
         kernels.panel_columns();
}

// All of a TileProduct that says where its results go.
TileProduct results_of(const LinearJob& job, int first_row, int panel) {
  const PackedMatrix& weights = *job.weights;
  const int column = panel * weights.outputs_per_panel();
  return {.bias = weights.bias.empty() ? nullptr : &weights.bias[panel * weights.panel_columns],
          .activation = job.activation,
          .gated = weights.gated,
          .residual = job.residual.from(first_row, column),
          .out = job.out.from(first_row, column)};
}

}  // namespace

LinearRunner::LinearRunner(Processor& processor, size_t max_operands)
    : processor_(processor),
      operands_(processor.kernels.operand_size * max_operands, Reservation::Pages::huge),
      partials_(processor.pool.size() * partial_floats(processor.kernels) * sizeof(float)) {}

void LinearRunner::run(std::span<const LinearJob> jobs) {
  const Kernels& kernels = processor_.kernels;
  int64_t rows = 0;
  for (const LinearJob& job : jobs) rows += job.rows;
  if (rows == 0) return;

  products_.clear();
  std::byte* operands = operands_.data();
  int tiles = 0;
  int tasks = 0;
  for (const LinearJob& job : jobs) {
    const auto threads =
        static_cast<int>(ceil_div(int64_t{processor_.pool.size()} * job.rows, rows));
    const LinearPlan plan(kernels, threads, *job.weights, job.rows);
    products_.push_back({&job, plan, operands, tiles, tasks});
    operands = tile_at(products_.back(), job.rows);
    tiles += plan.tiles;
    tasks += plan.tasks();
  }
  QUIRE_CHECK(operands <= operands_.data() + operands_.size());

  const auto owner = [&](int index, int Product::* first) -> const Product& {
    return std::ranges::upper_bound(products_, index, {}, first)[-1];
  };
  processor_.for_each_row(tiles, static_cast<int>(rows / tiles) * jobs.front().in.width,
                          [&](int tile) {
                            const Product& product = owner(tile, &Product::first_tile);
                            pack(product, tile - product.first_tile);
                          });
  processor_.pool.for_each(tasks, [&](int task, int thread) {
    const Product& product = owner(task, &Product::first_task);
    float* partials = partials_.as<float>() + thread * partial_floats(kernels);
    if (product.plan.tiles == 1) {
      stream(product, product.plan.panels_of(task - product.first_task), partials);
    } else {
      multiply(product, task - product.first_task, partials);
    }
  });
}

std::byte* LinearRunner::tile_at(const Product& product, int first_row) const {
  return product.operands +
         processor_.kernels.operand_size * first_row * product.job->weights->depth;
}

void LinearRunner::pack(const Product& product, int tile) const {
  const LinearJob& job = *product.job;
  const Share rows = product.plan.rows_of(tile);
  for (int row = rows.first; row < rows.end; ++row) {
    processor_.kernels.pack_row(job.in[job.picks != nullptr ? job.picks[row] : row], job.norm,
                                row - rows.first, rows.size(), tile_at(product, rows.first));
  }
}

// For one tile, which the weights pass only once.
void LinearRunner::stream(const Product& whole, Share panels, float* sums) const {
  const LinearJob& job = *whole.job;
  const PackedMatrix& weights = *job.weights;
  const int rows = job.rows;
  const auto product_of = [&](int panel) {
    TileProduct product = results_of(job, 0, panel);
    product.operands = whole.operands;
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

void LinearRunner::multiply(const Product& whole, int task, float* partials) const {
  const LinearJob& job = *whole.job;
  const LinearPlan& plan = whole.plan;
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
        product.operands =
            tile_at(whole, rows.first) + kernels.operand_size * kChunk * rows.size() * chunks.first;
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
