#include "serving/media/passage_cache.h"

#include "models/vision/vision.h"

namespace quire::serving {

PassageCache::Pointer PassageCache::find(const Digest& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = places_.find(key);
  if (found == places_.end()) return nullptr;
  entries_.splice(entries_.end(), entries_, found->second);
  return found->second->passage;
}

void PassageCache::add(const Digest& key, const Pointer& passage) {
  size_t bytes = 0;
  for (const auto& part : passage->parts) {
    if (const auto* piece = std::get_if<models::Passage::Piece>(&part))
      bytes += piece->item->inputs.size() + piece->item->patches.size() * sizeof(Patch);
  }
  const std::scoped_lock lock(mutex_);
  if (bytes > most_bytes_ || places_.contains(key)) return;
  for (bytes_ += bytes; bytes_ > most_bytes_; entries_.pop_front()) {
    bytes_ -= entries_.front().bytes;
    places_.erase(entries_.front().key);
  }
  places_[key] = entries_.insert(entries_.end(), {key, passage, bytes});
}

}  // namespace quire::serving
