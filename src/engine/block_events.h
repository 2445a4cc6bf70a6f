#pragma once

// What a router is told of the cache's contents.

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/scheduler_config.h"
#include "engine/sequence.h"

namespace quire::engine {

// A block is the pages of one stretch of tokens. Its hash is the same in every process.
using BlockHash = uint64_t;

struct BlockEvent {
  enum class Kind { stored, removed, cleared };

  Kind kind;
  bool on_host = false;
  std::vector<BlockHash> hashes;
  // Of blocks that are stored on the device, each of which follows the one before it.
  std::optional<BlockHash> parent;
  std::vector<TokenId> tokens;
  std::string adapter;
};

class BlockLog {
 public:
  explicit BlockLog(const SchedulerConfig& config);

  // For a page of the sequence's first table. Nothing if no events are wanted.
  std::optional<BlockEvent> describe(Sequence& sequence, int entry);

  void add(BlockEvent event);
  std::vector<BlockEvent> take() { return std::exchange(events_, {}); }

 private:
  Digest extend(const Digest& parent, const Sequence& sequence, int entry);

  int page_size_;
  Sha256 hash_;
  std::optional<Digest> root_;
  std::vector<BlockEvent> events_;
};

}  // namespace quire::engine
