#include "text/grammar/cache.h"

#include <algorithm>
#include <functional>
#include <vector>

namespace quire::text::grammar {

Cache::Cache(const Tokenizer& tokenizer, int vocab_size, Limits limits)
    : tokenizer_(tokenizer), vocab_size_(vocab_size), limits_(limits) {}

bool Cache::has(const Source& source) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(source);
  return found != entries_.end() && found->second.ready;
}

std::shared_ptr<const Grammar> Cache::get(const Source& source) {
  std::unique_lock lock(mutex_);
  const auto [place, is_new] = entries_.try_emplace(source);
  Entry& entry = place->second;
  entry.last_use = ++uses_;
  if (!is_new) {
    const auto grammar = entry.grammar;
    lock.unlock();
    return grammar.get();
  }

  std::promise<std::shared_ptr<const Grammar>> promise;
  entry.grammar = promise.get_future();
  lock.unlock();
  std::shared_ptr<const Grammar> grammar;
  try {
    grammar = compile(source);
  } catch (...) {
    promise.set_exception(std::current_exception());
    lock.lock();
    entries_.erase(place);
    throw;
  }
  promise.set_value(grammar);
  lock.lock();
  entry.ready = true;
  evict();
  return grammar;
}

std::shared_ptr<const Grammar> Cache::compile(const Source& source) {
  std::call_once(indexed_, [this] { compiler_.emplace(tokenizer_, vocab_size_); });
  return compiler_->compile(source);
}

// Grammars grow with use, so all are weighed afresh.
void Cache::evict() {
  std::vector<decltype(entries_)::iterator> ready;
  for (auto place = entries_.begin(); place != entries_.end(); ++place) {
    if (place->second.ready) ready.push_back(place);
  }
  std::ranges::sort(ready, std::greater(), [](auto place) { return place->second.last_use; });
  size_t bytes = 0;
  for (size_t rank = 0; rank < ready.size(); ++rank) {
    bytes += ready[rank]->first.text.size() + memory_bytes(*ready[rank]->second.grammar.get());
    if (rank >= limits_.grammars || bytes > limits_.bytes) entries_.erase(ready[rank]);
  }
}

}  // namespace quire::text::grammar
