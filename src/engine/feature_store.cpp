#include "engine/feature_store.h"

#include "base/error.h"
#include "base/rounding.h"

namespace quire::engine {

FeatureStore::FeatureStore(const MediaLimits& limits)
    : page_rows_(limits.page_rows), available_(limits.pages) {
  for (int page = limits.pages - 1; page >= 0; --page) blank_.push_back(FeaturePageId{page});
}

int FeatureStore::pages_for(const MediaItem& item) const {
  return ceil_div(item.feature_count(), page_rows_);
}

bool FeatureStore::is_held(const MediaItem& item) const {
  const auto found = entries_.find(item.digest);
  return found != entries_.end() && found->second.holders > 0;
}

void FeatureStore::hold(const MediaItem& item) {
  const auto [place, is_new] = entries_.try_emplace(item.digest);
  Entry& entry = place->second;
  if (entry.holders++ > 0) return;
  const int count = pages_for(item);
  QUIRE_CHECK(count <= available_);
  available_ -= count;
  if (!is_new) {
    idle_.erase(entry.place_in_idle);
    return;
  }
  while (std::ssize(blank_) < count) evict_oldest();
  entry.pages.assign(blank_.rbegin(), blank_.rbegin() + count);
  blank_.resize(blank_.size() - count);
}

void FeatureStore::release(const MediaItem& item) {
  Entry& entry = entries_.at(item.digest);
  if (--entry.holders > 0) return;
  available_ += pages_for(item);
  entry.place_in_idle = idle_.insert(idle_.end(), item.digest);
}

void FeatureStore::forget_idle() {
  while (!idle_.empty()) evict_oldest();
}

void FeatureStore::evict_oldest() {
  append(blank_, entries_.extract(idle_.front()).mapped().pages);
  idle_.pop_front();
}

}  // namespace quire::engine
