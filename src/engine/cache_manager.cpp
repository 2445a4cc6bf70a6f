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
      mover_(config),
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

// The length of the longest prefix, up to `most`, of which all that the next token reads is to be
// had.
template <typename Has>
int CacheManager::find_prefix(Sequence& sequence, int most, const Has& has) {
  const int wanted = share_prefixes_ ? most / page_size_ : 0;
  std::vector<int> after_gap(tables());  // Each table has all its entries from here on.
  int longest = 0;
  for (int pages = 1; pages <= wanted; ++pages) {
    bool complete = true;
    for (int table = 0; table < tables(); ++table) {
      if (!has(keys_.key(sequence, pages, table))) {
        if (layout_.windows[table] == 0) return longest;
        after_gap[table] = pages;
      }
      complete = complete && after_gap[table] <= first_entry(table, pages * page_size_);
    }
    for (int part = layout_.state_pages - 1; complete && part >= 0; --part)
      complete = has(states_.key(sequence, pages * page_size_, part));
    if (complete) longest = pages * page_size_;
  }
  return longest;
}

int CacheManager::find_on_device(Sequence& sequence, int most) {
  return find_prefix(sequence, most,
                     [&](const Digest& key) { return pool_.find(key).has_value(); });
}

// In an order that depends only on the layout, so that peers agree on it.
std::vector<CacheManager::Part> CacheManager::parts_of(Sequence& sequence, int length) {
  std::vector<Part> parts;
  const auto add = [&](const Digest& key, int table, int entry) {
    parts.push_back({key, table, entry, pool_.find(key)});
  };
  for (int entry = 0; entry < length / page_size_; ++entry) {
    for (int table = 0; table < tables(); ++table) {
      if (entry >= first_entry(table, length))
        add(keys_.key(sequence, entry + 1, table), table, entry);
    }
  }
  for (int part = 0; length > 0 && part < layout_.state_pages; ++part)
    add(states_.key(sequence, length, part), -1, part);
  return parts;
}

bool CacheManager::has_room(Sequence& sequence, int cached, std::span<const Part> parts,
                            int others) const {
  const auto tokens = static_cast<int>(sequence.tokens().size());
  // A constrained sequence needs both its banks.
  int64_t needed = int64_t{layout_.state_pages} * (cached == 0 && sequence.constrained() ? 2 : 1);
  for (int table = 0; table < tables(); ++table)
    needed += end_entry(table, cached, tokens) - cached / page_size_ + others;
  needed += std::ranges::count_if(
      parts, [&](const Part& part) { return !part.page || !pool_.is_held(*part.page); });
  return needed <= available();
}

CacheManager::Fetching CacheManager::fetch(Sequence& sequence, int others) {
  Holdings& own = sequence.cache;
  if (own.arriving && mover_.is_arriving(*own.arriving)) return Fetching::under_way;
  const int remote = sequence.remote_tokens();
  if (remote == 0 && !mover_.is_fetching_possible()) return Fetching::done;

  const int most = sequence.first_output();
  bool is_any_away = false;
  const int nearby = find_prefix(sequence, most, [&](const Digest& key) {
    if (pool_.find(key)) return true;
    const bool is_away = mover_.is_on_host(key) || mover_.is_arriving(key);
    is_any_away = is_any_away || is_away;
    return is_away;
  });
  const bool pulls = remote > nearby && remote <= most && remote % page_size_ == 0;
  if (remote > 0 && !pulls) {
    pulls_.push_back({sequence.id()});
    sequence.forget_remote_tokens();
  }
  const int length = pulls ? remote : nearby;
  const int cached = is_any_away ? find_on_device(sequence, most) : nearby;
  if (length == cached) return Fetching::done;

  const std::vector<Part> parts = parts_of(sequence, length);
  for (const Part& part : parts) {
    if (part.page || !mover_.is_arriving(part.digest)) continue;
    own.arriving = part.digest;
    return Fetching::under_way;
  }
  if (!has_room(sequence, length, parts, others)) return Fetching::no_room;

  Fetch fetch;
  Pull pull{sequence.id()};
  for (int index = 0; index < std::ssize(parts); ++index) {
    const auto& [digest, table, entry, page] = parts[index];
    if (page) {
      fetch.found.push_back(*page);
      continue;
    }
    fetch.arrivals.push_back(
        {digest, table == 0 ? mover_.log().describe(sequence, entry) : std::nullopt});
    pull.parts.push_back(index);
  }
  own.arriving = fetch.arrivals.back().digest;
  own.fetched = length - cached;
  if (pulls) {
    mover_.begin_pull(sequence.id(), std::move(fetch));
    pulls_.push_back(std::move(pull));
    sequence.forget_remote_tokens();
  } else {
    mover_.restore(std::move(fetch));
  }
  return Fetching::under_way;
}

int CacheManager::lease(Sequence& sequence) {
  const int length = find_on_device(sequence, sequence.prompt_length() - 1);
  std::vector<PageId> pages;
  for (const Part& part : parts_of(sequence, length)) pages.push_back(*part.page);
  if (length > 0) mover_.begin_lease(sequence.id(), std::move(pages));
  return length;
}

std::optional<int> CacheManager::admit(Sequence& sequence, int others) {
  const int cached = find_on_device(sequence, sequence.first_output());
  const std::vector<Part> parts = parts_of(sequence, cached);
  if (!has_room(sequence, cached, parts, others)) return std::nullopt;
  std::optional<std::vector<int>> stops = states_.choose_stops(sequence, cached);
  if (!stops) return std::nullopt;

  Holdings own{.published = cached / page_size_, .fetched = sequence.cache.fetched};
  for (int table = 0; table < tables(); ++table) {
    const int first = first_entry(table, cached);
    own.tables.push_back({std::vector<PageId>(first), first, first});
  }
  std::vector<PageId> snapshot;
  for (const Part& part : parts) {
    pool_.hold(*part.page);
    (part.table < 0 ? snapshot : own.tables[part.table].pages).push_back(*part.page);
  }
  sequence.cache = std::move(own);
  states_.admit(sequence, cached, std::move(snapshot), std::move(*stops));
  grow(sequence, cached, static_cast<int>(sequence.tokens().size()));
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
      mover_.publish(table.pages[entry], keys_.key(sequence, entry + 1, index),
                     index == 0 ? mover_.log().describe(sequence, entry) : std::nullopt);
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
  mover_.forget();
  states_.forget();
  return true;
}

}  // namespace quire::engine
