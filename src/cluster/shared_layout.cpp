#include "cluster/shared_layout.h"

#include <algorithm>
#include <utility>

namespace quire::cluster {

// A layout's windows are in rising order.
CacheLayout cover(std::span<const CacheLayout> layouts) {
  CacheLayout shared{{}};
  for (const CacheLayout& layout : layouts) {
    std::vector<int> windows;
    std::ranges::set_union(shared.windows, layout.windows, std::back_inserter(windows));
    shared = {std::move(windows), std::max(shared.state_pages, layout.state_pages)};
  }
  return shared;
}

std::vector<PageGrant> own_grants(std::span<const PageGrant> grants, const CacheLayout& shared,
                                  const CacheLayout& own) {
  constexpr int kNone = -1;
  std::vector<int> tables;
  size_t next = 0;
  for (const int window : shared.windows) {
    const bool has = next < own.windows.size() && own.windows[next] == window;
    tables.push_back(has ? static_cast<int>(next++) : kNone);
  }
  tables.insert(tables.end(), {own.bank_table(0), own.bank_table(1)});

  std::vector<PageGrant> kept;
  for (PageGrant grant : grants) {
    const bool is_spare = grant.table >= shared.bank_table(0) && grant.index >= own.state_pages;
    grant.table = tables[grant.table];
    if (grant.table != kNone && !is_spare) kept.push_back(grant);
  }
  return kept;
}

}  // namespace quire::cluster
