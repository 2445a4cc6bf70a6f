#include "backends/cpu/linear.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"

namespace quire::cpu {
namespace {

// How far ahead of a lone tile its weights are requested, and those of two panels at once.
constexpr size_t kStreamAhead = 8192;
constexpr size_t kPairAhead = 2048;

size_t partial_floats(const Kernels& kernels) {
  return size_t{LinearPlan::kMaxGroupPanels} * LinearPlan::kMaxBandTiles * kernels.tile_rows *
         kernels.panel_columns();
}

// All of a TileProduct that says what becomes of its sums.
TileProduct results_of(const LinearJob& job, int panel) {
  const PackedMatrix& weights = *job.weights;
  const int column = panel * weights.outputs_per_panel();
  const auto of_panel = [&](const std::vector<float>& all) {
    return all.empty() ? nullptr : &all[panel * weights.panel_columns];
  };
  return {.scheme = weights.quantization ? &weights.quantization->scheme : nullptr,
          .factors = of_panel(weights.factors),
          .bias = of_panel(weights.bias),
          .activation = job.activation,
          .gated = weights.gated,
          .residual = job.residual.from(0, column),
          .out = job.out.from(0, column)};
}

}  // namespace

LinearRunner::LinearRunner(Processor& processor, size_t max_operands)
    : processor_(processor),
      operands_(sizeof(float) * max_operands, Reservation::Pages::huge),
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
    products_.push_back({&job, &job.weights->multiplier(kernels), plan, operands, tiles, tasks});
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

std::byte* LinearRunner::tile_at(const Product& product, int first_row) {
  return product.operands +
         product.multiplier->chunk_bytes * first_row * product.job->weights->chunks();
}

void LinearRunner::pack(const Product& product, int tile) const {
  const LinearJob& job = *product.job;
  const std::optional<Quantization>& quantization = job.weights->quantization;
  const Share rows = product.plan.rows_of(tile);
  for (int row = rows.first; row < rows.end; ++row) {
    std::span<const float> in = job.in[job.picks != nullptr ? job.picks[row] : row];
    RowNorm norm = job.norm;
    if (quantization && quantization->order) {
      thread_local std::vector<float> both;
      both.resize(2 * in.size());
      float* normed = &both[in.size()];
      processor_.kernels.normalize(in, std::exchange(norm, {}), normed);
      std::ranges::transform(*quantization->order, both.begin(),
                             [&](int input) { return normed[input]; });
      in = std::span(both).first(in.size());
    }
    product.multiplier->pack_row(in, norm, row - rows.first, rows.size(),
                                 tile_at(product, rows.first));
  }
}

// For one tile, which the weights pass only once.
void LinearRunner::stream(const Product& whole, Share panels, float* sums) {
  const LinearJob& job = *whole.job;
  const PackedMatrix& weights = *job.weights;
  const int rows = job.rows;
  const auto product_of = [&](int panel, size_t ahead) {
    TileProduct product = results_of(job, panel);
    product.operands = whole.operands;
    product.rows = rows;
    product.weights = weights.panel(panel);
    product.chunks = weights.chunks();
    product.upcoming = product.weights + ahead;
    product.upcoming_bytes_per_chunk = static_cast<int>(weights.chunk_bytes());
    product.partial = sums;
    product.finishes = true;
    return product;
  };
  const Multiplier& multiplier = *whole.multiplier;
  const int pairs =
      rows <= kMaxPairedRows && multiplier.multiply_pair != nullptr ? panels.size() / 2 : 0;
  for (int panel = panels.first; panel < panels.first + pairs; ++panel) {
    multiplier.multiply_pair(
        std::array{product_of(panel, kPairAhead), product_of(panel + pairs, kPairAhead)});
  }
  for (int panel = panels.first + 2 * pairs; panel < panels.end; ++panel) {
    multiplier.multiply(product_of(panel, kStreamAhead));
  }
}

void LinearRunner::multiply(const Product& whole, int task, float* partials) {
  const LinearJob& job = *whole.job;
  const LinearPlan& plan = whole.plan;
  const Multiplier& multiplier = *whole.multiplier;
  const PackedMatrix& weights = *job.weights;
  const Share band = plan.tiles_of(task);
  const Share group = plan.panels_of(task);
  const size_t chunk_bytes = weights.chunk_bytes();

  for (int stretch = 0; stretch < plan.stretches; ++stretch) {
    const int together = weights.chunks_together();
    Share chunks(ceil_div(weights.chunks(), together), plan.stretches, stretch);
    chunks.first *= together;
    chunks.end = std::min(chunks.end * together, weights.chunks());
    const bool finishes = stretch + 1 == plan.stretches;
    const std::byte* after_group =
        finishes ? weights.panel(group.end)
                 : weights.panel(group.first) + weights.bytes_before(chunks.end);
    float* partial = partials;

    for (int panel = group.first; panel < group.end; ++panel) {
      const std::byte* current = weights.panel(panel) + weights.bytes_before(chunks.first);
      // The band's tiles each request a part of the weights that come next, so that memory works
      // all the while that the multipliers do.
      const std::byte* next = panel + 1 < group.end ? current + weights.panel_bytes() : after_group;
      const size_t request_bytes = ceil_div(chunk_bytes, band.size());
      if (band.size() == 1) next = current + kStreamAhead;

      TileProduct product = results_of(job, panel);
      const Matrix residual = product.residual;
      const Matrix out = product.out;
      product.weights = current;
      product.chunks = chunks.size();
      product.upcoming_bytes_per_chunk = static_cast<int>(request_bytes);
      product.resumes = stretch > 0;
      product.finishes = finishes;
      for (int tile = band.first; tile < band.end; ++tile) {
        const Share rows = plan.rows_of(tile);
        product.residual = residual.from(rows.first);
        product.out = out.from(rows.first);
        product.operands =
            tile_at(whole, rows.first) + multiplier.chunk_bytes * rows.size() * chunks.first;
        product.rows = rows.size();
        product.upcoming = next + (tile - band.first) * request_bytes * chunks.size();
        product.partial = partial;
        multiplier.multiply(product);
        if (plan.stretches > 1) partial += rows.size() * weights.panel_columns;
      }
    }
  }
}

}  // namespace quire::cpu
