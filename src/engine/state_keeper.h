#pragma once

#include <array>
#include <unordered_set>
#include <vector>

#include "engine/page_pool.h"
#include "engine/prefix_keys.h"
#include "engine/scheduler_config.h"

namespace quire::engine {

// Gives sequences the pages for their recurrent state, and shares snapshots of it.
//
// A state cannot be cut back to a prefix, so a prefix is of use only where a snapshot was taken.
// Nothing is copied for that. The bank is published as it is, and the next span reads it and writes
// the other bank. A span that has drafts, or whose draw may be postponed, does the same, and so can
// be undone.
//
// For a model with no such state, nothing here has any effect.
class StateKeeper {
 public:
  StateKeeper(const SchedulerConfig& config, PagePool& pool, PrefixKeys& keys);

  // Of one of the pages of a snapshot.
  Digest key(Sequence& sequence, int position, int part);

  // Where a sequence with `cached` tokens should stop for snapshots: near the end of its prompt,
  // and where it parts from earlier prompts. Nothing if another sequence is about to take one of
  // these, which is worth the wait.
  std::optional<std::vector<int>> choose_stops(Sequence& sequence, int cached);

  bool awaits_snapshot(const Sequence& sequence) const {
    return sequence.cache.awaited && promised_.contains(*sequence.cache.awaited);
  }

  // The pages of the snapshot are held already. It takes one bank more.
  void admit(Sequence& sequence, int cached, std::vector<PageId> snapshot, std::vector<int> stops);

  // Between steps: takes a snapshot if one is due, and gives back a bank that is done with.
  void tidy(Sequence& sequence);

  int shortfall(const Sequence& sequence, bool has_drafts) const;

  // How much of a next span of `length` may run in one step.
  int cut(const Sequence& sequence, int length) const;

  // Readies the banks for the next span, before the sequence plans it.
  StateBanks prepare(Sequence& sequence, bool has_drafts, Step& step);

  void release(Sequence& sequence);
  void forget() { seen_ = {}; }

 private:
  using Marks = std::unordered_set<size_t>;

  bool has_snapshot(Sequence& sequence, int position);
  size_t mark(Sequence& sequence, int position);
  bool changes_bank(const Sequence& sequence) const;
  void take_snapshot(Sequence& sequence);
  void fill(Holdings::Bank& bank);
  void empty(Holdings::Bank& bank);

  CacheLayout layout_;
  int page_size_;
  bool shares_;
  PagePool& pool_;
  PrefixKeys& keys_;
  std::array<Marks, 2> seen_;  // Prefixes of recent prompts, the newer first.
  Marks promised_;             // Those of all stops.
};

}  // namespace quire::engine
