#include "program/media.h"

#include <span>
#include <utility>

#include "base/error.h"

namespace quire {

std::shared_ptr<const MediaItem> seal(MediaItem item) {
  QUIRE_CHECK(item.patch_count() > 1 && item.feature_count() > 0);
  Sha256 hash;
  const auto add = [&](const auto& list) {
    const uint64_t size = list.size();
    hash.update(std::as_bytes(std::span(&size, 1))).update(std::as_bytes(std::span(list)));
  };
  add(item.inputs);
  add(item.patches);
  add(item.window_ends);
  add(item.sources);
  item.digest = hash.finish();
  return std::make_shared<const MediaItem>(std::move(item));
}

}  // namespace quire
