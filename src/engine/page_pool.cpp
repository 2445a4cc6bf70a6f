#include "engine/page_pool.h"

#include "base/error.h"

namespace quire::engine {

PagePool::PagePool(int pages) : pages_(pages) {
  blank_.reserve(pages);
  for (int id = pages - 1; id >= 0; --id) blank_.push_back(PageId{id});
  published_.reserve(pages);  // A rehash in the step loop would show as a stall.
}

void PagePool::evict_oldest() {
  Page& evicted = pages_[raw(idle_.front())];
  published_.erase(*evicted.digest);
  evicted.digest.reset();
  blank_.push_back(idle_.front());
  idle_.pop_front();
}

void PagePool::forget_idle() {
  while (!idle_.empty()) evict_oldest();
}

PageId PagePool::allocate() {
  QUIRE_CHECK(available() > 0);
  if (blank_.empty()) evict_oldest();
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
    state.place_in_idle = idle_.insert(idle_.end(), page);
  } else {
    blank_.push_back(page);
  }
}

void PagePool::publish(PageId page, const Digest& digest) {
  Page& state = pages_[raw(page)];
  QUIRE_CHECK(state.holders > 0 && !state.digest);
  if (published_.try_emplace(digest, page).second) state.digest = digest;
}

std::optional<PageId> PagePool::find(const Digest& digest) const {
  const auto found = published_.find(digest);
  if (found == published_.end()) return std::nullopt;
  return found->second;
}

}  // namespace quire::engine
