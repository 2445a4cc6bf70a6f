#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/ids.h"

namespace quire::engine {

// What a running sequence has of the cache.
struct Holdings {
  // The pages before `first` have been given back, and those before `granted` are on the device.
  struct Table {
    std::vector<PageId> pages;
    int first = 0;
    int granted = 0;
  };

  struct Bank {
    std::vector<PageId> pages;
    bool shared = false;  // It is a snapshot, and must not be written.
    bool granted = false;
  };

  std::vector<Table> tables;
  int published = 0;  // Entries of each table.
  int drafted = 0;    // The first positions, for which a draft model has filled its part.

  std::array<Bank, 2> banks;
  int bank = 0;                    // The one that has the state at the sequence's position.
  int last_snapshot = 0;           // Its position.
  std::vector<int> stops;          // Positions ahead at which it will take one, the nearest last.
  std::optional<size_t> awaited;   // While it is in the queue: the snapshot that another will take.
  std::optional<Digest> arriving;  // Likewise: a page that is on its way to the device.
  int fetched = 0;                 // The tokens of the pages that were brought there for it.
};

}  // namespace quire::engine
