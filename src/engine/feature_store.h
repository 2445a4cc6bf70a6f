#pragma once

#include <list>
#include <unordered_map>
#include <vector>

#include "engine/page_pool.h"
#include "program/backend.h"

namespace quire::engine {

// Which items have their features on the device, and where. An item stays findable after its last
// holder lets go, until its pages are needed.
class FeatureStore {
 public:
  explicit FeatureStore(const MediaLimits& limits);

  // Those that nobody holds.
  int available() const { return available_; }
  int pages_for(const MediaItem& item) const;

  bool has(const MediaItem& item) const { return entries_.contains(item.digest); }
  bool is_held(const MediaItem& item) const;
  const std::vector<FeaturePageId>& pages_of(const MediaItem& item) const {
    return entries_.at(item.digest).pages;
  }

  // Gives a new item its pages, from those that are available.
  void hold(const MediaItem& item);
  void release(const MediaItem& item);

  void forget_idle();

 private:
  struct Entry {
    std::vector<FeaturePageId> pages;
    int holders = 0;
    std::list<Digest>::iterator place_in_idle;
  };

  void evict_oldest();

  int page_rows_;
  int available_;
  std::vector<FeaturePageId>
      blank_;               // A stack, so that memory already touched is used again first.
  std::list<Digest> idle_;  // Oldest first.
  std::unordered_map<Digest, Entry, FirstWord> entries_;
};

}  // namespace quire::engine
