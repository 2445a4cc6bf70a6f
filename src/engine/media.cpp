#include "engine/media.h"

#include <algorithm>

namespace quire::engine {

std::span<const Insert> Media::within(Range positions) const {
  const auto first = std::ranges::upper_bound(inserts, positions.first, {}, &Insert::end);
  return {first,
          std::ranges::lower_bound(first, inserts.end(), positions.end(), {}, &Insert::position)};
}

void Media::hash(Range positions, Sha256& hash) const {
  if (source && positions.first == 0) hash.update(std::as_bytes(std::span(source->digest)));
  for (const Insert& insert : within(positions)) {
    if (insert.position < positions.first) continue;
    const auto [time, y, x] = insert.origin;
    const std::array place{insert.position, insert.columns, time, y, x, insert.resume};
    hash.update(std::as_bytes(std::span(insert.item->digest)))
        .update(std::as_bytes(std::span(place)));
  }
}

}  // namespace quire::engine
