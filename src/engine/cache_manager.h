#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "engine/page_mover.h"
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

  PageMover& mover() { return mover_; }

  // Before a sequence is admitted: brings a longer prefix to the device, if the host or a peer has
  // one and there is room to admit it.
  enum class Fetching { done, under_way, no_room };
  Fetching fetch(Sequence& sequence, int others);
  std::vector<Pull> take_pulls() { return std::exchange(pulls_, {}); }

  // Pins the longest prefix of the prompt that another could start from, and returns its length.
  int lease(Sequence& sequence);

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
  // One of the pages that the token after a prefix reads.
  struct Part {
    Digest digest;
    int table;  // -1 for a snapshot's.
    int entry;
    std::optional<PageId> page;  // If the device has it.
  };

  int tables() const { return static_cast<int>(layout_.windows.size()); }
  int first_entry(int table, int position) const;
  int end_entry(int table, int position, int end) const;
  template <typename Has>
  int find_prefix(Sequence& sequence, int most, const Has& has);
  int find_on_device(Sequence& sequence, int most);
  std::vector<Part> parts_of(Sequence& sequence, int length);
  bool has_room(Sequence& sequence, int cached, std::span<const Part> parts, int others) const;
  bool is_drafted(const Holdings& own, int entry) const;
  int reach(const Sequence& sequence, const Lookahead& ahead) const;
  void grow(Sequence& sequence, int position, int end);

  CacheLayout layout_;
  int page_size_;
  int longest_span_;
  bool share_prefixes_;
  bool drafts_take_pages_;
  PageMover mover_;
  PagePool& pool_ = mover_.pool();
  PrefixKeys keys_;
  StateKeeper states_;
  std::vector<Pull> pulls_;
};

}  // namespace quire::engine
