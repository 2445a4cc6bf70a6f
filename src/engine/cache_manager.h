#pragma once

#include <optional>
#include <vector>

#include "engine/state_keeper.h"

namespace quire::engine {

// Gives sequences their pages, and shares the pages of a common prefix. Only full pages are shared,
// so no page is written once it can be shared.
//
// Steps run in order, so a page that no later span of a sequence reads may go to another at once.
class CacheManager {
 public:
  explicit CacheManager(const SchedulerConfig& config);
  CacheManager(const CacheManager&) = delete;
  CacheManager& operator=(const CacheManager&) = delete;

  int available() const { return pool_.available(); }
  double usage() const { return 1 - static_cast<double>(available()) / pool_.size(); }

  // Gives a sequence with no pages enough for all its tokens, if that leaves each of `others` room
  // to grow. Returns how many of its first tokens are cached already.
  std::optional<int> admit(Sequence& sequence, int others);

  // Whether it was refused only because another is about to take a snapshot that it can start from.
  bool awaits_snapshot(const Sequence& sequence) const { return states_.awaits_snapshot(sequence); }

  // Between steps: takes back the pages that a running sequence has left behind.
  void tidy(Sequence& sequence);

  // The most pages that the sequence's next span could need.
  int shortfall(const Sequence& sequence, const Lookahead& ahead) const;

  // How much of a next span of `length` may run in one step.
  int cut(const Sequence& sequence, int length) const { return states_.cut(sequence, length); }

  // Gives the sequence's next span its pages, and tells the device of those that are new to it.
  StateBanks prepare(Sequence& sequence, const Lookahead& ahead, Step& step);

  // Offers the full pages among the sequence's first `tokens` to other sequences.
  void publish(Sequence& sequence, int tokens);

  // The first run of positions before `end` that a draft model has yet to read, for this sequence
  // or for another.
  Range undrafted(Sequence& sequence, int end) const;
  // It has read up to `end`, or will in the step that is being planned.
  void note_drafted(Sequence& sequence, int end);

  void release(Sequence& sequence);

  // Forgets every prefix. Fails if any page is held.
  bool reset();

 private:
  int tables() const { return static_cast<int>(layout_.windows.size()); }
  int first_entry(int table, int position) const;
  int end_entry(int table, int position, int end) const;
  int find_prefix(Sequence& sequence);
  bool is_drafted(const Holdings& own, int entry) const;
  int reach(const Sequence& sequence, const Lookahead& ahead) const;
  void grow(Sequence& sequence, int position, int end);

  CacheLayout layout_;
  int page_size_;
  int longest_span_;
  bool share_prefixes_;
  bool drafts_take_pages_;
  PagePool pool_;
  PrefixKeys keys_;
  StateKeeper states_;
};

}  // namespace quire::engine
