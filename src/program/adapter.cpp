#include "program/adapter.h"

#include <algorithm>

namespace quire {

bool AdapterLimits::covers_any(std::span<const op::Projection> projections) const {
  return std::ranges::any_of(
      projections, [&](const op::Projection& one) { return sites.contains({one.weight}); });
}

std::set<Site> adaptable_sites(const Program& program) {
  std::set<Site> sites;
  for (const op::Embed* op : program.all<op::Embed>()) {
    if (op->by == op::Embed::By::token) sites.insert({op->table, true});
  }
  for (const op::Linear* op : program.all<op::Linear>()) {
    for (const op::Projection& projection : op->projections) sites.insert({projection.weight});
  }
  for (const op::Mixture* op : program.all<op::Mixture>()) {
    sites.insert({op->router.weight});
    for (const auto& [gate, up, down] : op->experts)
      sites.insert({{gate.weight}, {up.weight}, {down.weight}});
  }
  return sites;
}

}  // namespace quire
