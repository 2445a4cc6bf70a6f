#pragma once

#include <list>
#include <optional>
#include <unordered_map>

#include "engine/block_events.h"
#include "engine/page_pool.h"

namespace quire::engine {

// Which prefixes have pages in host memory. The one that was used longest ago makes room.
//
// Copies are made batch by batch, so a page can be given away as soon as a later batch begins.
class HostPages {
 public:
  HostPages(int pages, BlockLog& log) : size_(pages), log_(log) {}

  int size() const { return size_; }
  bool has(const Digest& digest) const { return places_.contains(digest); }

  // The page with this digest, which it has. Batch 0 is none.
  HostPageId use(const Digest& digest, uint64_t batch);
  // A page for a digest that it lacks. Nothing if the batch uses them all.
  std::optional<HostPageId> claim(const Digest& digest, std::optional<BlockHash> block,
                                  uint64_t batch);

  void clear();

 private:
  struct Entry {
    Digest digest;
    HostPageId page;
    std::optional<BlockHash> block;
    uint64_t batch;
  };

  int size_;
  BlockLog& log_;
  std::list<Entry> entries_;  // The oldest first.
  std::unordered_map<Digest, std::list<Entry>::iterator, FirstWord> places_;
};

}  // namespace quire::engine
