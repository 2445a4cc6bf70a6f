#include "engine/media.h"

#include <algorithm>

namespace quire::engine {

std::span<const Insert> Media::within(Range positions) const {
  const auto first = std::ranges::upper_bound(inserts, positions.first, {}, &Insert::end);
  return {first,
          std::ranges::lower_bound(first, inserts.end(), positions.end(), {}, &Insert::position)};
}

int Media::keep_whole(Range positions, int most) const {
  const std::span last = within({positions.end() - 1, 1});
  if (last.empty() || !last.front().is_whole || last.front().end() == positions.end())
    return positions.count;
  const Insert& insert = last.front();
  if (insert.position > positions.first) return insert.position - positions.first;
  return insert.end() - positions.first <= most ? insert.end() - positions.first : 0;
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
