#include "backends/cpu/linear_plan.h"

#include <algorithm>

namespace quire::cpu {
namespace {

constexpr size_t kStretchBytes = size_t{512} << 10;

// Enough that threads which run at different speeds still finish together.
constexpr int kTasksPerThread = 16;
// Bands are cut short, and weights so read again, only for this many.
constexpr int kLeastTasksPerThread = 4;

}  // namespace

LinearPlan::LinearPlan(const Kernels& kernels, int threads, const PackedMatrix& weights, int rows)
    : rows(rows), panels(weights.panels), tiles(ceil_div(rows, kernels.tile_rows)) {
  bands = std::clamp(ceil_div(kLeastTasksPerThread * threads, panels),
                     ceil_div(tiles, kMaxBandTiles), tiles);
  // Pairs of panels are faster than single ones, as long as no thread goes without.
  const int most_groups = rows <= kMaxPairedRows && panels >= 4 * threads ? panels / 2 : panels;
  groups = std::clamp(ceil_div(kTasksPerThread * threads, bands), ceil_div(panels, kMaxGroupPanels),
                      most_groups);

  // In the cache at once: the band's operands, one panel in use and the next on its way.
  const size_t chunk_bytes =
      weights.multiplier(kernels).chunk_bytes * ceil_div(rows, bands) + 2 * weights.chunk_bytes();
  const auto fitting = static_cast<int>(ceil_div(chunk_bytes * weights.chunks(), kStretchBytes));
  stretches =
      tiles == 1 ? 1 : std::min(fitting, ceil_div(weights.chunks(), weights.chunks_together()));
}

}  // namespace quire::cpu
