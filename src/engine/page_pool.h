#pragma once

#include <cstring>
#include <functional>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "base/ids.h"
#include "base/sha256.h"

namespace quire::engine {

struct FirstWord {
  size_t operator()(const Digest& digest) const {
    size_t word = 0;
    std::memcpy(&word, digest.data(), sizeof word);
    return word;
  }
};

// The pages of the cache: who holds them, and which prefixes they contain.
//
// A full page may be published under the digest of everything up to its end. It stays findable
// after its last holder lets go, until its memory is needed for something else.
class PagePool {
 public:
  // Called just before a page loses its digest.
  using Eviction = std::function<void(PageId)>;

  PagePool(int pages, Eviction on_eviction);

  int size() const { return static_cast<int>(pages_.size()); }

  // How many pages nobody holds.
  int available() const { return static_cast<int>(blank_.size() + idle_.size()); }

  // Takes a blank page if there is one, and else evicts the page that has been idle longest.
  PageId allocate();

  void hold(PageId page);
  void release(PageId page);
  bool is_held(PageId page) const { return pages_[raw(page)].holders > 0; }

  // Fails, and does nothing, if a page already has this digest.
  bool publish(PageId page, const Digest& digest);
  const Digest& digest_of(PageId page) const { return *pages_[raw(page)].digest; }
  std::optional<PageId> find(const Digest& digest) const;

  // Whether a draft model has filled its part of the page, which it may do long after the model.
  bool is_drafted(PageId page) const { return pages_[raw(page)].is_drafted; }
  void set_drafted(PageId page) { pages_[raw(page)].is_drafted = true; }

  // Those that the next `count` allocations would evict.
  std::vector<PageId> next_evicted(int count) const;
  // It rises whenever those could change.
  uint64_t version() const { return version_; }

  // Blanks every page that nobody holds. That counts as no eviction.
  void forget_idle();

 private:
  struct Page {
    int holders = 0;
    bool is_drafted = false;
    std::optional<Digest> digest;
    std::list<PageId>::iterator place_in_idle;
  };

  void blank_oldest();

  std::vector<Page> pages_;
  std::vector<PageId> blank_;  // A stack, so that memory already touched is used again first.
  std::list<PageId> idle_;     // Published and not held, oldest first.
  std::unordered_map<Digest, PageId, FirstWord> published_;
  Eviction on_eviction_;
  uint64_t version_ = 0;
};

}  // namespace quire::engine
