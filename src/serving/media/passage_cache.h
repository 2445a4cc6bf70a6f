#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "base/sha256.h"

namespace quire::models {
struct Passage;
}

namespace quire::serving {

// What the latest images and videos became. A chat sends them again with every turn. Any number of
// threads may use it.
class PassageCache {
 public:
  using Pointer = std::shared_ptr<const models::Passage>;

  explicit PassageCache(size_t bytes) : most_bytes_(bytes) {}

  Pointer find(const Digest& key);
  void add(const Digest& key, const Pointer& passage);

 private:
  struct Entry {
    Digest key;
    Pointer passage;
    size_t bytes;
  };

  size_t most_bytes_;
  std::mutex mutex_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // Oldest first.
  std::map<Digest, std::list<Entry>::iterator> places_;
};

}  // namespace quire::serving
