#include "engine/cache_manager.h"

#include <algorithm>
#include <span>

#include "base/rounding.h"

namespace quire::engine {

CacheManager::CacheManager(int pages, int page_size, bool share_prefixes)
    : pool_(pages), page_size_(page_size), share_prefixes_(share_prefixes) {}

const Digest& CacheManager::digest(Sequence& sequence, int page) {
  std::vector<Digest>& chain = sequence.cache.chain;
  if (chain.empty()) {
    // Hashed twice, so that no salt can pass for a digest followed by a page of tokens.
    const Digest salt = hash_.update(std::as_bytes(std::span(sequence.salt()))).finish();
    chain.push_back(hash_.update(std::as_bytes(std::span(salt))).finish());
  }
  while (std::ssize(chain) <= page + 1) {
    const auto tokens = sequence.tokens().subspan((chain.size() - 1) * page_size_, page_size_);
    hash_.update(std::as_bytes(std::span(chain.back()))).update(std::as_bytes(tokens));
    chain.push_back(hash_.finish());
  }
  return chain[page + 1];
}

std::vector<PageId> CacheManager::find_prefix(Sequence& sequence) {
  std::vector<PageId> found;
  const int wanted = share_prefixes_ ? sequence.first_output() / page_size_ : 0;
  for (int i = 0; i < wanted; ++i) {
    const std::optional<PageId> page = pool_.find(digest(sequence, i));
    if (!page) break;
    found.push_back(*page);
  }
  return found;
}

std::optional<int> CacheManager::admit(Sequence& sequence, int headroom) {
  const auto tokens = static_cast<int>(sequence.tokens().size());
  std::vector<PageId> prefix = find_prefix(sequence);
  const auto free_of_charge =
      std::ranges::count_if(prefix, [&](PageId p) { return pool_.is_held(p); });
  if (shortfall(sequence, tokens) - free_of_charge + headroom > available()) return std::nullopt;

  for (const PageId page : prefix) pool_.hold(page);
  sequence.cache.published = static_cast<int>(prefix.size());
  sequence.cache.pages = std::move(prefix);
  grow(sequence, tokens);
  return sequence.cache.published * page_size_;
}

int CacheManager::shortfall(const Sequence& sequence, int tokens) const {
  return std::max(0, ceil_div(tokens, page_size_) - static_cast<int>(sequence.cache.pages.size()));
}

void CacheManager::grow(Sequence& sequence, int tokens) {
  while (shortfall(sequence, tokens) > 0) sequence.cache.pages.push_back(pool_.allocate());
}

void CacheManager::publish(Sequence& sequence, int tokens) {
  if (!share_prefixes_) return;
  for (int& page = sequence.cache.published; page < tokens / page_size_; ++page) {
    pool_.publish(sequence.cache.pages[page], digest(sequence, page));
  }
}

void CacheManager::release(Sequence& sequence) {
  // Last page first: it is evicted first, since it is of no use without those before it.
  for (std::vector<PageId>& pages = sequence.cache.pages; !pages.empty(); pages.pop_back()) {
    pool_.release(pages.back());
  }
  sequence.cache.published = 0;
}

bool CacheManager::reset() {
  if (available() < pool_.size()) return false;
  pool_.forget_idle();
  return true;
}

}  // namespace quire::engine
