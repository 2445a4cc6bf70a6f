#include "engine/cache_manager.h"

#include <algorithm>
#include <utility>

#include "base/rounding.h"

namespace quire::engine {

CacheManager::CacheManager(const SchedulerConfig& config)
    : layout_(config.layout),
      page_size_(config.limits.page_size),
      longest_span_(config.limits.tokens),
      share_prefixes_(config.prefix_caching),
      drafts_take_pages_(config.speculation.proposer != SpeculationConfig::Proposer::lookup),
      pool_(config.pages),
      keys_(config),
      states_(config, pool_, keys_) {}

// The first that a token at `position` reads.
int CacheManager::first_entry(int table, int position) const {
  return first_visible(position, layout_.windows[table]) / page_size_;
}

// Up to where a table is filled, for tokens from `position` to `end`. A window has from the start
// the most pages that it will need at once, and trades old ones for new as it moves.
int CacheManager::end_entry(int table, int position, int end) const {
  const int64_t window = layout_.windows[table];
  const int64_t reach = window > 0 ? std::max<int64_t>(position, window) + longest_span_ : end;
  return static_cast<int>(ceil_div(std::min<int64_t>(end, reach), page_size_));
}

// The length of the longest prefix of which the cache has all that the next token reads.
int CacheManager::find_prefix(Sequence& sequence) {
  const int wanted = share_prefixes_ ? sequence.first_output() / page_size_ : 0;
  std::vector<int> after_gap(tables());  // Each table has all its entries from here on.
  int longest = 0;
  for (int pages = 1; pages <= wanted; ++pages) {
    bool complete = true;
    for (int table = 0; table < tables(); ++table) {
      if (!pool_.find(keys_.key(sequence, pages, table))) {
        if (layout_.windows[table] == 0) return longest;
        after_gap[table] = pages;
      }
      complete = complete && after_gap[table] <= first_entry(table, pages * page_size_);
    }
    if (complete && states_.has_snapshot(sequence, pages * page_size_))
      longest = pages * page_size_;
  }
  return longest;
}

std::optional<int> CacheManager::admit(Sequence& sequence, int others) {
  const auto tokens = static_cast<int>(sequence.tokens().size());
  const int cached = find_prefix(sequence);
  Holdings own{.published = cached / page_size_};
  std::vector<PageId> snapshot = states_.snapshot(sequence, cached);
  std::vector<PageId> found = snapshot;
  // A constrained sequence needs both its banks.
  int needed = layout_.state_pages * (snapshot.empty() && sequence.constrained() ? 2 : 1);
  for (int table = 0; table < tables(); ++table) {
    const int first = first_entry(table, cached);
    std::vector<PageId> pages(first);
    for (int entry = first; entry < own.published; ++entry) {
      pages.push_back(found.emplace_back(*pool_.find(keys_.key(sequence, entry + 1, table))));
    }
    own.tables.push_back({std::move(pages), first, first});
    needed += end_entry(table, cached, tokens) - own.published;
  }
  const auto idle = std::ranges::count_if(found, [&](PageId page) { return !pool_.is_held(page); });
  if (needed + idle + int64_t{others} * tables() > available()) return std::nullopt;
  std::optional<std::vector<int>> stops = states_.choose_stops(sequence, cached);
  if (!stops) return std::nullopt;

  for (const PageId page : found) pool_.hold(page);
  sequence.cache = std::move(own);
  states_.admit(sequence, cached, std::move(snapshot), std::move(*stops));
  grow(sequence, cached, tokens);
  return cached;
}

void CacheManager::tidy(Sequence& sequence) {
  for (int index = 0; index < tables(); ++index) {
    Holdings::Table& table = sequence.cache.tables[index];
    for (const int end = first_entry(index, sequence.settled_position()); table.first < end;
         ++table.first) {
      pool_.release(table.pages[table.first]);
    }
  }
  states_.tidy(sequence);
}

// The end of the positions that the sequence's next span could write.
int CacheManager::reach(const Sequence& sequence, const Lookahead& ahead) const {
  return sequence.position() + sequence.remaining() + ahead.drafts +
         (drafts_take_pages_ ? ahead.proposes : 0);
}

int CacheManager::shortfall(const Sequence& sequence, const Lookahead& ahead) const {
  const int position = sequence.position();
  int pages = states_.shortfall(sequence, ahead.drafts > 0);
  for (int table = 0; table < tables(); ++table) {
    const auto held = static_cast<int>(sequence.cache.tables[table].pages.size());
    pages += std::max(0, end_entry(table, position, reach(sequence, ahead)) - held);
  }
  return pages;
}

void CacheManager::grow(Sequence& sequence, int position, int end) {
  for (int table = 0; table < tables(); ++table) {
    std::vector<PageId>& pages = sequence.cache.tables[table].pages;
    while (std::ssize(pages) < end_entry(table, position, end)) pages.push_back(pool_.allocate());
  }
}

StateBanks CacheManager::prepare(Sequence& sequence, const Lookahead& ahead, Step& step) {
  grow(sequence, sequence.position(), reach(sequence, ahead));
  for (int index = 0; index < tables(); ++index) {
    Holdings::Table& table = sequence.cache.tables[index];
    for (; table.granted < std::ssize(table.pages); ++table.granted) {
      step.grants.push_back({*sequence.row(), table.granted, table.pages[table.granted], index});
    }
  }
  return states_.prepare(sequence, ahead.drafts > 0, step);
}

void CacheManager::publish(Sequence& sequence, int tokens) {
  if (!share_prefixes_) return;
  tokens = std::min(tokens, keys_.known(sequence));
  for (int& entry = sequence.cache.published; entry < tokens / page_size_; ++entry) {
    for (int index = 0; index < tables(); ++index) {
      const Holdings::Table& table = sequence.cache.tables[index];
      if (entry < table.first) continue;
      pool_.publish(table.pages[entry], keys_.key(sequence, entry + 1, index));
    }
  }
}

// A draft model keeps whole contexts, so its part is in the tables that have no window.
bool CacheManager::is_drafted(const Holdings& own, int entry) const {
  for (int table = 0; table < tables() && layout_.windows[table] == 0; ++table) {
    if (!pool_.is_drafted(own.tables[table].pages[entry])) return false;
  }
  return true;
}

Range CacheManager::undrafted(Sequence& sequence, int end) const {
  Holdings& own = sequence.cache;
  int entry = own.drafted / page_size_;
  while (entry < own.published && is_drafted(own, entry)) own.drafted = ++entry * page_size_;
  while (entry < own.published && !is_drafted(own, entry)) ++entry;
  return {own.drafted, (entry < own.published ? entry * page_size_ : end) - own.drafted};
}

void CacheManager::note_drafted(Sequence& sequence, int end) {
  Holdings& own = sequence.cache;
  for (int entry = own.drafted / page_size_; entry < end / page_size_; ++entry) {
    for (int table = 0; table < tables() && layout_.windows[table] == 0; ++table)
      pool_.set_drafted(own.tables[table].pages[entry]);
  }
  own.drafted = std::max(own.drafted, end);
}

void CacheManager::release(Sequence& sequence) {
  int entries = 0;
  for (const Holdings::Table& table : sequence.cache.tables) {
    entries = std::max(entries, static_cast<int>(table.pages.size()));
  }
  // Last page first: it is evicted first, since it is of no use without those before it.
  for (int entry = entries - 1; entry >= 0; --entry) {
    for (const Holdings::Table& table : sequence.cache.tables) {
      if (entry >= table.first && entry < std::ssize(table.pages))
        pool_.release(table.pages[entry]);
    }
  }
  states_.release(sequence);
  sequence.cache = {};
}

bool CacheManager::reset() {
  if (available() < pool_.size()) return false;
  pool_.forget_idle();
  states_.forget();
  return true;
}

}  // namespace quire::engine
