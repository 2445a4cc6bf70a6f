#pragma once

// How layers that keep different things share one pool of equal pages.

#include <cstddef>
#include <span>
#include <vector>

namespace quire {

// What the engine knows of the cache. A row has a page table for each window, and then one for each
// of the two banks of its recurrent state.
struct CacheLayout {
  // Entry i of such a table is the page for positions from i * page_size on, for some of the
  // layers. Under a window other than 0, pages that a span's tokens do not see are not read.
  std::vector<int> windows{0};
  int state_pages = 0;  // In a bank.

  bool operator==(const CacheLayout&) const = default;

  int bank_table(int bank) const { return static_cast<int>(windows.size()) + bank; }
  int tables() const { return bank_table(state_pages > 0 ? 2 : 0); }
};

// The share of a page that a back end wants in one piece, such as a layer's or a head's.
struct CachePiece {
  int window;
  size_t bytes;
};

// A page is some units of one size, which need not lie together. A state fills its pages unit by
// unit.
struct CachePlan {
  struct Place {
    int table;
    int unit;
    size_t offset;  // In the unit.
  };

  CacheLayout layout;
  size_t unit_bytes = 0;
  int units = 0;
  std::vector<Place> places;  // For each piece.

  size_t page_bytes() const { return unit_bytes * units; }
};

// A unit's size is a multiple of `alignment`.
CachePlan plan_cache(std::span<const CachePiece> pieces, size_t state_bytes, size_t alignment);

}  // namespace quire
