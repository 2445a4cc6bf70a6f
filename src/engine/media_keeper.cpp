#include "engine/media_keeper.h"

#include <algorithm>

namespace quire::engine {
namespace {

using Item = std::shared_ptr<const MediaItem>;

struct Need {
  const Item* item;
  int position;  // The first that reads it.
};

// The items of these positions that the sequence does not hold.
std::vector<Need> needs_of(const Sequence& sequence, Range positions) {
  std::vector<Need> needs;
  const auto add = [&](const Item& item, int position) {
    if (std::ranges::count(sequence.held_items, item) == 0)
      needs.push_back({&item, std::max(position, positions.first)});
  };
  if (sequence.media().source) add(sequence.media().source, 0);
  for (const Insert& insert : sequence.media().within(positions)) add(insert.item, insert.position);
  return needs;
}

// Of text at this position.
int shift_at(const Media& media, int position) {
  const auto after = std::ranges::upper_bound(media.inserts, position, {}, &Insert::end);
  if (after == media.inserts.begin() || after[-1].columns == 0) return 0;
  return after[-1].resume - after[-1].end();
}

}  // namespace

MediaKeeper::MediaKeeper(const SchedulerConfig& config)
    : limits_(config.media), budget_(config.limits.tokens), store_(config.media) {}

void MediaKeeper::begin() {
  load_ = {};
  awaits_budget_ = awaits_room_ = false;
}

void MediaKeeper::tidy(Sequence& sequence) {
  if (sequence.held_items.empty()) return;
  const std::span current = sequence.media().within({sequence.position(), 1});
  std::erase_if(sequence.held_items, [&](const Item& item) {
    const bool is_done =
        item != sequence.media().source && (current.empty() || item != current.front().item);
    if (is_done) store_.release(*item);
    return is_done;
  });
}

bool MediaKeeper::allows(const Load& load) const {
  return !awaits_budget_ && load.items <= limits_.step.rows &&
         load.features <= limits_.step.outputs &&
         load.patches <= (load.items == 1 ? limits_.step.tokens : budget_);
}

int MediaKeeper::cut(const Sequence& sequence, Range positions) {
  if (sequence.media().empty()) return positions.count;
  Load load = load_;
  int pages = 0;
  for (const auto [shared, position] : needs_of(sequence, positions)) {
    const MediaItem& item = **shared;
    if (!store_.is_held(item)) pages += store_.pages_for(item);
    if (!store_.has(item)) load = load.with(item);
    awaits_room_ = awaits_room_ || pages > store_.available();
    const bool lacks_budget = !store_.has(item) && !allows(load);
    awaits_budget_ = awaits_budget_ || lacks_budget;
    if (awaits_room_ || lacks_budget) return position - positions.first;
  }
  return positions.count;
}

bool MediaKeeper::may_serve(const Sequence& sequence) const {
  const Media& media = sequence.media();
  if (media.empty() || (!awaits_room_ && !awaits_budget_)) return true;
  const auto is_there = [&](const Item& item) { return !item || store_.has(*item); };
  return !awaits_room_ && is_there(media.source) &&
         std::ranges::all_of(media.inserts, is_there, &Insert::item);
}

void MediaKeeper::prepare(Sequence& sequence, Step& step) {
  if (sequence.media().empty()) return;
  Span& span = step.spans.back();
  std::vector<Need> needs = needs_of(sequence, {span.position, span.length});
  // Those that are there go first, lest they be evicted for the others.
  std::ranges::stable_partition(needs, [&](Need need) { return store_.has(**need.item); });
  for (const Need need : needs) {
    const Item& item = *need.item;
    const bool is_hit = store_.has(*item);
    store_.hold(*item);
    sequence.held_items.push_back(item);
    ++queries_;
    if (is_hit) {
      ++hits_;
      continue;
    }
    load_ = load_.with(*item);
    step.encodings.push_back({item, store_.pages_of(*item)});
  }
  mark(sequence.media(), span, step);
}

void MediaKeeper::mark(const Media& media, Span& span, Step& step) const {
  if (media.source) span.source = store_.pages_of(*media.source).front();
  span.shift = shift_at(media, span.position);
  const std::span inserts = media.within({span.position, span.length});
  if (inserts.empty()) return;

  std::vector<TokenMark> marks;
  marks.reserve(span.length);
  for (int position = span.position; position < span.end(); ++position) {
    const int shift = shift_at(media, position);
    marks.push_back({.shift = {shift, shift, shift}});
  }
  for (const Insert& insert : inserts) {
    const std::vector<FeaturePageId>& pages = store_.pages_of(*insert.item);
    const int end = std::min(insert.end(), span.end());
    for (int position = std::max(insert.position, span.position); position < end; ++position) {
      TokenMark& mark = marks[position - span.position];
      const int index = position - insert.position;
      mark.feature = limits_.row_of(pages, index);
      if (insert.is_whole) mark.sees_until = insert.end();
      if (insert.columns == 0) continue;
      const auto [time, y, x] = insert.origin;
      mark.shift = {time - position, y + index / insert.columns - position,
                    x + index % insert.columns - position};
    }
  }
  span.marks = append(step.marks, marks);
}

void MediaKeeper::release(Sequence& sequence) {
  for (const Item& item : std::exchange(sequence.held_items, {})) store_.release(*item);
}

}  // namespace quire::engine
