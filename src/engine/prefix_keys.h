#pragma once

#include "base/sha256.h"
#include "engine/scheduler_config.h"
#include "engine/sequence.h"

namespace quire::engine {

// What pages are published under. A prefix's digest covers the digest of the prefix one page
// shorter, and the tokens and media of that page, and the chain starts from the request's salt.
class PrefixKeys {
 public:
  explicit PrefixKeys(const SchedulerConfig& config)
      : page_size_(config.limits.page_size),
        ahead_(config.speculation.proposer == SpeculationConfig::Proposer::head ? 1 : 0) {}

  // The longest prefix that can have a key by now.
  int known(const Sequence& sequence) const {
    return static_cast<int>(sequence.tokens().size()) - ahead_;
  }

  // For the sequence's first `pages` pages of tokens. `part` tells apart the pages of the cache
  // that belong to one prefix.
  Digest key(Sequence& sequence, int pages, int part);

 private:
  int page_size_;
  int ahead_;  // What a head keeps for a position depends on the token after it too.
  Sha256 hash_;
};

}  // namespace quire::engine
