#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "base/range.h"
#include "program/media.h"

namespace quire::engine {

// An item whose features stand in for a run of the prompt's tokens.
struct Insert {
  std::shared_ptr<const MediaItem> item;
  int position = 0;
  // Whether its tokens attend both ways, so that no span may end among them.
  bool is_whole = false;
  // Unless 0, its tokens lie in rows of this many from `origin` on, in rotary coordinates, and the
  // text after it goes on from `resume`.
  int columns = 0;
  std::array<int, 3> origin{};
  int resume = 0;

  int end() const { return position + item->feature_count(); }
};

// All that a sequence has besides its tokens.
struct Media {
  std::vector<Insert> inserts;              // In order.
  std::shared_ptr<const MediaItem> source;  // What all its tokens attend over.

  bool empty() const { return inserts.empty() && !source; }

  // Those that have any of these positions.
  std::span<const Insert> within(Range positions) const;

  // The length, at most `most`, of a span for about these positions that does not end within a
  // whole insert. It is 0 if the span starts in one, and cannot reach its end.
  int keep_whole(Range positions, int most) const;

  // Adds to a hash what the cache of these positions depends on, and that of those before does not.
  void hash(Range positions, Sha256& hash) const;
};

}  // namespace quire::engine
