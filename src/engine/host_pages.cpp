#include "engine/host_pages.h"

#include <algorithm>

namespace quire::engine {

HostPageId HostPages::use(const Digest& digest, uint64_t batch) {
  const auto entry = places_.at(digest);
  entries_.splice(entries_.end(), entries_, entry);
  entry->batch = std::max(entry->batch, batch);
  return entry->page;
}

std::optional<HostPageId> HostPages::claim(const Digest& digest, std::optional<BlockHash> block,
                                           uint64_t batch) {
  using enum BlockEvent::Kind;
  auto page = static_cast<HostPageId>(entries_.size());
  if (raw(page) == size_) {
    if (entries_.empty() || entries_.front().batch == batch) return std::nullopt;
    const Entry& oldest = entries_.front();
    if (oldest.block) log_.add({removed, true, {*oldest.block}});
    page = oldest.page;
    places_.erase(oldest.digest);
    entries_.pop_front();
  }
  places_.emplace(digest, entries_.insert(entries_.end(), {digest, page, block, batch}));
  if (block) log_.add({stored, true, {*block}});
  return page;
}

void HostPages::clear() {
  entries_.clear();
  places_.clear();
}

}  // namespace quire::engine
