#include "engine/state_keeper.h"

#include <algorithm>
#include <utility>

namespace quire::engine {
namespace {

// A stop costs a step, so it must spare a later request this many tokens.
constexpr int kLeastGain = 32;
// Where a span ends on a page anyway, snapshots are this far apart.
constexpr int kInterval = 1024;
// A chat prompt's last tokens open the reply, and often differ once that is part of the history.
constexpr int kUnsteadyTokens = 4;
constexpr size_t kMostSeen = 1 << 17;

}  // namespace

StateKeeper::StateKeeper(const SchedulerConfig& config, PagePool& pool, PrefixKeys& keys)
    : layout_(config.layout),
      page_size_(config.limits.page_size),
      shares_(config.prefix_caching && layout_.state_pages > 0),
      pool_(pool),
      keys_(keys) {}

Digest StateKeeper::key(Sequence& sequence, int position, int part) {
  return keys_.key(sequence, position / page_size_, layout_.bank_table(0) + part);
}

size_t StateKeeper::mark(Sequence& sequence, int position) {
  return FirstWord()(key(sequence, position, 0));
}

bool StateKeeper::has_snapshot(Sequence& sequence, int position) {
  for (int part = layout_.state_pages - 1; part >= 0; --part) {
    if (!pool_.find(key(sequence, position, part))) return false;
  }
  return true;
}

std::optional<std::vector<int>> StateKeeper::choose_stops(Sequence& sequence, int cached) {
  std::vector<int> stops;
  if (!shares_) return stops;
  const int last = (sequence.first_output() - kUnsteadyTokens) / page_size_ * page_size_;
  int shared = cached;
  for (; shared < last; shared += page_size_) {
    const size_t next = mark(sequence, shared + page_size_);
    if (promised_.contains(next)) {
      sequence.cache.awaited = next;
      return std::nullopt;
    }
    if (!seen_[0].contains(next) && !seen_[1].contains(next)) break;
  }
  const int branch = shared - cached >= kLeastGain ? shared : cached;
  if (last - branch >= kLeastGain) stops.push_back(last);
  if (branch > cached) stops.push_back(branch);
  return stops;
}

void StateKeeper::admit(Sequence& sequence, int cached, std::vector<PageId> snapshot,
                        std::vector<int> stops) {
  Holdings& own = sequence.cache;
  const bool resumes = !snapshot.empty();
  own.banks[0] = {std::move(snapshot), resumes};
  fill(own.banks[resumes ? 1 : 0]);
  own.last_snapshot = cached;
  own.stops = std::move(stops);
  if (!shares_) return;
  for (const int stop : own.stops) promised_.insert(mark(sequence, stop));
  if (seen_[0].size() > kMostSeen) seen_[1] = std::exchange(seen_[0], {});
  for (int position = page_size_; position <= sequence.first_output(); position += page_size_) {
    seen_[0].insert(mark(sequence, position));
  }
}

void StateKeeper::tidy(Sequence& sequence) {
  Holdings& own = sequence.cache;
  Holdings::Bank& other = own.banks[1 - own.bank];
  if (other.shared || !(sequence.constrained() || changes_bank(sequence))) empty(other);
  if (!shares_ || sequence.remaining() == 0) return;

  const int position = sequence.position();
  const bool has_stopped = !own.stops.empty() && own.stops.back() == position;
  if (has_stopped) {
    promised_.erase(mark(sequence, position));
    own.stops.pop_back();
  }
  const bool is_due = position % page_size_ == 0 && position - own.last_snapshot >= kInterval &&
                      position <= keys_.known(sequence);
  // A snapshot is never the reason for a preemption.
  if ((has_stopped || is_due) && pool_.available() >= 2 * layout_.state_pages) {
    take_snapshot(sequence);
  }
}

// The span that led here is in an earlier step than any that could read this.
void StateKeeper::take_snapshot(Sequence& sequence) {
  Holdings& own = sequence.cache;
  Holdings::Bank& bank = own.banks[own.bank];
  own.last_snapshot = sequence.position();
  if (bank.shared || has_snapshot(sequence, sequence.position())) return;
  for (int part = 0; part < layout_.state_pages; ++part) {
    pool_.publish(bank.pages[part], key(sequence, sequence.position(), part));
  }
  bank.shared = true;
  fill(own.banks[1 - own.bank]);
}

bool StateKeeper::changes_bank(const Sequence& sequence) const {
  const Holdings& own = sequence.cache;
  return own.banks[own.bank].shared || (sequence.constrained() && sequence.remaining() == 1);
}

int StateKeeper::shortfall(const Sequence& sequence, bool has_drafts) const {
  const Holdings& own = sequence.cache;
  return (has_drafts || changes_bank(sequence)) && own.banks[1 - own.bank].pages.empty()
             ? layout_.state_pages
             : 0;
}

int StateKeeper::cut(const Sequence& sequence, int length) const {
  if (layout_.state_pages == 0) return length;
  const int position = sequence.position();
  const std::vector<int>& stops = sequence.cache.stops;
  if (!stops.empty()) length = std::min(length, stops.back() - position);
  if (length == sequence.remaining()) {
    // Only a whole span can be undone, and a postponed draw runs just its last token again.
    return sequence.constrained() && length > 1 ? length - 1 : length;
  }
  const bool can_align = shares_ && length >= 4 * page_size_;
  return can_align ? length - (position + length) % page_size_ : length;
}

StateBanks StateKeeper::prepare(Sequence& sequence, bool has_drafts, Step& step) {
  if (layout_.state_pages == 0) return {};
  Holdings& own = sequence.cache;
  const int from = own.bank;
  if (has_drafts || changes_bank(sequence)) own.bank = 1 - from;
  fill(own.banks[own.bank]);
  for (const int index : {from, own.bank}) {
    Holdings::Bank& bank = own.banks[index];
    if (std::exchange(bank.granted, true)) continue;
    for (int part = 0; part < layout_.state_pages; ++part) {
      step.grants.push_back({*sequence.row(), part, bank.pages[part], layout_.bank_table(index)});
    }
  }
  return {static_cast<int16_t>(from), static_cast<int16_t>(own.bank)};
}

void StateKeeper::release(Sequence& sequence) {
  for (const int stop : sequence.cache.stops) promised_.erase(mark(sequence, stop));
  for (Holdings::Bank& bank : sequence.cache.banks) empty(bank);
}

void StateKeeper::fill(Holdings::Bank& bank) {
  while (std::ssize(bank.pages) < layout_.state_pages) bank.pages.push_back(pool_.allocate());
}

void StateKeeper::empty(Holdings::Bank& bank) {
  for (; !bank.pages.empty(); bank.pages.pop_back()) pool_.release(bank.pages.back());
  bank = {};
}

}  // namespace quire::engine
