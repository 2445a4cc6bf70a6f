#include "backends/cpu/linear.h"

#include <algorithm>

namespace quire::cpu {
namespace {

// A task multiplies a band of tiles with a group of panels, one stretch of the depth at a time.
// The band's stretch stays in the core's L2 cache while the panels stream past it.
constexpr int kMaxBandTiles = 16;
constexpr int kMaxGroupPanels = 8;
constexpr size_t kStretchBytes = size_t{512} << 10;

// Enough that threads which run at different speeds still finish together.
constexpr int kTasksPerThread = 16;

// How far ahead of a lone tile its weights are requested.
constexpr size_t kStreamAhead = 8192;

size_t partial_floats(const Kernels& kernels) {
  return size_t{kMaxGroupPanels} * kMaxBandTiles * kernels.tile_rows * kernels.panel_columns();
}

Matrix from(const Matrix& matrix, int row, int column) {
  if (matrix.data == nullptr) return {};
  return {matrix[row].data() + column, matrix.stride, matrix.width - column};
}

}  // namespace

// How one product is divided. None of this changes a result.
struct LinearRunner::Plan {
  Plan(const Processor& processor, const PackedMatrix& weights, int rows)
      : rows(rows), tiles(ceil_div(rows, processor.kernels.tile_rows)) {
    const int threads = processor.pool.size();
    // Bands are cut short only if there are too few panels to go round.
    bands = std::clamp(ceil_div(2 * threads, weights.panels), ceil_div(tiles, kMaxBandTiles),
                       std::max(tiles / 2, 1));
    groups = std::clamp(ceil_div(kTasksPerThread * threads, bands),
                        ceil_div(weights.panels, kMaxGroupPanels), weights.panels);

    // In the cache at once: the band's operands, one panel in use and the next on its way.
    const size_t chunk_bytes =
        processor.kernels.operand_size * kChunk * ceil_div(rows, bands) + 2 * weights.chunk_bytes();
    const size_t bytes = chunk_bytes * (weights.depth / kChunk);
    stretches = tiles == 1 ? 1 : static_cast<int>(ceil_div(bytes, kStretchBytes));
  }

  Share rows_of(int tile) const { return {rows, tiles, tile}; }

  int rows;
  int tiles;
  int bands;
  int groups;
  int stretches;
};

LinearRunner::LinearRunner(Processor& processor, int max_rows, int max_depth)
    : processor_(processor),
      operands_(processor.kernels.operand_size * max_rows * round_up(max_depth, kChunk),
                Reservation::Pages::huge),
      partials_(processor.pool.size() * partial_floats(processor.kernels) * sizeof(float)) {}

void LinearRunner::run(const LinearJob& job, int rows) {
  if (rows == 0) return;
  const Plan plan(processor_, *job.weights, rows);
  pack(job, plan);
  processor_.pool.for_each(plan.bands * plan.groups,
                           [&](int task, int thread) { multiply(job, plan, task, thread); });
}

std::byte* LinearRunner::tile_at(int first_row, const PackedMatrix& weights) const {
  return operands_.data() + processor_.kernels.operand_size * first_row * weights.depth;
}

void LinearRunner::pack(const LinearJob& job, const Plan& plan) {
  processor_.for_each_row(plan.tiles, plan.rows_of(0).size() * job.in.width, [&](int tile) {
    const Share rows = plan.rows_of(tile);
    for (int row = 0; row < rows.size(); ++row) {
      processor_.kernels.pack_row(job.in[rows.first + row], job.norm, row, rows.size(),
                                  tile_at(rows.first, *job.weights));
    }
  });
}

void LinearRunner::multiply(const LinearJob& job, const Plan& plan, int task, int thread) const {
  const Kernels& kernels = processor_.kernels;
  const PackedMatrix& weights = *job.weights;
  const Share band(plan.tiles, plan.bands, task / plan.groups);
  const Share group(weights.panels, plan.groups, task % plan.groups);
  const size_t chunk_bytes = weights.chunk_bytes();

  for (int stretch = 0; stretch < plan.stretches; ++stretch) {
    const Share chunks(weights.depth / kChunk, plan.stretches, stretch);
    const bool finishes = stretch + 1 == plan.stretches;
    const std::byte* after_group =
        finishes ? weights.panel(group.end) : weights.panel(group.first) + chunks.end * chunk_bytes;
    float* partial = partials_.as<float>() + thread * partial_floats(kernels);

    for (int panel = group.first; panel < group.end; ++panel) {
      const std::byte* current = weights.panel(panel) + chunks.first * chunk_bytes;
      // The band's tiles each request a part of the weights that come next, so that memory works
      // all the while that the multipliers do.
      const std::byte* next = panel + 1 < group.end ? current + weights.panel_bytes() : after_group;
      const size_t request_bytes = ceil_div(chunk_bytes, band.size());
      if (band.size() == 1) next = current + kStreamAhead;

      for (int tile = band.first; tile < band.end; ++tile) {
        const Share rows = plan.rows_of(tile);
        const int column = panel * weights.outputs_per_panel();
        kernels.multiply({
            .operands = tile_at(rows.first, weights) +
                        kernels.operand_size * kChunk * rows.size() * chunks.first,
            .rows = rows.size(),
            .weights = current,
            .chunks = chunks.size(),
            .upcoming = next + (tile - band.first) * request_bytes * chunks.size(),
            .upcoming_bytes_per_chunk = static_cast<int>(request_bytes),
            .partial = partial,
            .resumes = stretch > 0,
            .finishes = finishes,
            .bias = job.bias != nullptr ? job.bias + panel * weights.panel_columns : nullptr,
            .gated = weights.gated,
            .residual = from(job.residual, rows.first, column),
            .out = from(job.out, rows.first, column),
        });
        if (plan.stretches > 1) partial += rows.size() * weights.panel_columns;
      }
    }
  }
}

}  // namespace quire::cpu
