#include "engine/page_pool.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire::engine {

PagePool::PagePool(int pages, Eviction on_eviction)
    : pages_(pages), on_eviction_(std::move(on_eviction)) {
  blank_.reserve(pages);
  for (int id = pages - 1; id >= 0; --id) blank_.push_back(PageId{id});
  published_.reserve(pages);  // A rehash in the step loop would show as a stall.
}

void PagePool::blank_oldest() {
  Page& evicted = pages_[raw(idle_.front())];
  published_.erase(*evicted.digest);
  evicted.digest.reset();
  blank_.push_back(idle_.front());
  idle_.pop_front();
}

void PagePool::forget_idle() {
  while (!idle_.empty()) blank_oldest();
}

std::vector<PageId> PagePool::next_evicted(int count) const {
  const auto evicted = std::clamp<ptrdiff_t>(count - std::ssize(blank_), 0, std::ssize(idle_));
  return {idle_.begin(), std::next(idle_.begin(), evicted)};
}

PageId PagePool::allocate() {
  QUIRE_CHECK(available() > 0);
  ++version_;
  if (blank_.empty()) {
    on_eviction_(idle_.front());
    blank_oldest();
  }
  const PageId page = blank_.back();
  blank_.pop_back();
  pages_[raw(page)] = {.holders = 1};
  return page;
}

void PagePool::hold(PageId page) {
  Page& state = pages_[raw(page)];
  QUIRE_CHECK(state.digest.has_value());
  if (state.holders++ == 0) idle_.erase(state.place_in_idle);
}

void PagePool::release(PageId page) {
  Page& state = pages_[raw(page)];
  QUIRE_CHECK(state.holders > 0);
  if (--state.holders > 0) return;
  if (state.digest) {
    ++version_;
    state.place_in_idle = idle_.insert(idle_.end(), page);
  } else {
    blank_.push_back(page);
  }
}

bool PagePool::publish(PageId page, const Digest& digest) {
  Page& state = pages_[raw(page)];
  QUIRE_CHECK(state.holders > 0 && !state.digest);
  if (published_.try_emplace(digest, page).second) state.digest = digest;
  return state.digest.has_value();
}

std::optional<PageId> PagePool::find(const Digest& digest) const {
  const auto found = published_.find(digest);
  if (found == published_.end()) return std::nullopt;
  return found->second;
}

}  // namespace quire::engine
