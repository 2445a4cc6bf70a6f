#include "program/cache_layout.h"

#include <algorithm>
#include <map>

#include "base/rounding.h"

namespace quire {
namespace {

// The pieces of one window, packed into units.
struct Packing {
  int units = 0;
  size_t used = 0;  // Of the last unit.
  int first_table = 0;
};

// Each window's units are padded to whole pages. Those of the first need none, since they grow with
// the context if any do. Larger pages mean fewer tables.
int units_in_page(const std::map<int, Packing>& by_window) {
  const int first = by_window.begin()->second.units;
  for (int units = first;; --units) {
    int used = 0;
    int padded = 0;
    for (const auto& [window, packing] : by_window) {
      used += packing.units;
      padded += round_up(packing.units, units);
    }
    if (first % units == 0 && 6 * (padded - used) <= used) return units;
  }
}

}  // namespace

CachePlan plan_cache(std::span<const CachePiece> pieces, size_t state_bytes, size_t alignment) {
  if (pieces.empty()) {
    return {.layout = {{}, state_bytes > 0 ? 1 : 0},
            .unit_bytes = round_up(std::max(state_bytes, size_t{1}), alignment),
            .units = 1};
  }
  CachePlan plan{.layout = {{}}};
  plan.unit_bytes = round_up(std::ranges::max(pieces, {}, &CachePiece::bytes).bytes, alignment);

  std::map<int, Packing> by_window;
  for (const auto& [window, bytes] : pieces) {
    Packing& packing = by_window[window];
    if (packing.units == 0 || packing.used + bytes > plan.unit_bytes) packing = {packing.units + 1};
    plan.places.push_back({0, packing.units - 1, packing.used});
    packing.used += bytes;
  }

  plan.units = units_in_page(by_window);
  std::vector<int>& windows = plan.layout.windows;
  for (auto& [window, packing] : by_window) {
    packing.first_table = static_cast<int>(windows.size());
    windows.insert(windows.end(), ceil_div(packing.units, plan.units), window);
  }
  for (size_t i = 0; i < pieces.size(); ++i) {
    CachePlan::Place& place = plan.places[i];
    place.table = by_window[pieces[i].window].first_table + place.unit / plan.units;
    place.unit %= plan.units;
  }
  plan.layout.state_pages = static_cast<int>(ceil_div(state_bytes, plan.page_bytes()));
  return plan;
}

}  // namespace quire
