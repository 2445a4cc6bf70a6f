#pragma once

#include "base/sha256.h"
#include "engine/sequence.h"

namespace quire::engine {

// What pages are published under. A prefix's digest covers the digest of the prefix one page
// shorter and the tokens of that page, and the chain starts from the request's salt.
class PrefixKeys {
 public:
  explicit PrefixKeys(int page_size) : page_size_(page_size) {}

  // For the sequence's first `pages` pages of tokens. `part` tells apart the pages of the cache
  // that belong to one prefix.
  Digest key(Sequence& sequence, int pages, int part);

 private:
  int page_size_;
  Sha256 hash_;
};

}  // namespace quire::engine
