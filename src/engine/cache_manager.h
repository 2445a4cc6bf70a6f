#pragma once

#include <optional>
#include <vector>

#include "base/sha256.h"
#include "engine/page_pool.h"
#include "engine/sequence.h"

namespace quire::engine {

// Gives sequences their pages, and shares the pages of a common prefix.
//
// A page's digest covers the digest before it and its own tokens, and the chain starts from the
// request's salt. Only full pages are shared, so no page is written once it can be shared.
class CacheManager {
 public:
  CacheManager(int pages, int page_size, bool share_prefixes);

  int available() const { return pool_.available(); }
  double usage() const { return 1 - static_cast<double>(available()) / pool_.size(); }

  // Gives a sequence with no pages enough for all its tokens, if that leaves `headroom` available.
  // Returns how many of its first tokens are cached already.
  std::optional<int> admit(Sequence& sequence, int headroom);

  // How many more pages the sequence needs to hold this many tokens.
  int shortfall(const Sequence& sequence, int tokens) const;
  void grow(Sequence& sequence, int tokens);

  // Offers the full pages among the sequence's first `tokens` to other sequences.
  void publish(Sequence& sequence, int tokens);

  void release(Sequence& sequence);

  // Forgets every prefix. Fails if any page is held.
  bool reset();

 private:
  const Digest& digest(Sequence& sequence, int page);
  std::vector<PageId> find_prefix(Sequence& sequence);

  PagePool pool_;
  int page_size_;
  bool share_prefixes_;
  Sha256 hash_;
};

}  // namespace quire::engine
