#include "text/grammar/cache.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "base/error.h"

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
    const auto outcome = entry.outcome;
    lock.unlock();
    return outcome.get().value();
  }

  std::promise<Outcome> promise;
  entry.outcome = promise.get_future();
  lock.unlock();
  Outcome outcome;
  try {
    outcome = compile(source);
  } catch (...) {
    promise.set_exception(std::current_exception());
    lock.lock();
    entries_.erase(place);
    throw;
  }
  promise.set_value(outcome);
  lock.lock();
  entry.ready = true;
  evict();
  return outcome.value();
}

std::shared_ptr<const Grammar> Cache::Outcome::value() const {
  if (grammar == nullptr) throw Error("{}", refusal);
  return grammar;
}

Cache::Outcome Cache::compile(const Source& source) {
  std::call_once(indexed_, [this] { compiler_.emplace(tokenizer_, vocab_size_); });
  try {
    return {.grammar = compiler_->compile(source)};
  } catch (const Error& fault) {
    return {.refusal = fault.what()};
  }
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
    const auto& grammar = ready[rank]->second.outcome.get().grammar;
    bytes += ready[rank]->first.text.size() + (grammar != nullptr ? memory_bytes(*grammar) : 0);
    if (rank >= limits_.grammars || bytes > limits_.bytes) entries_.erase(ready[rank]);
  }
}

}  // namespace quire::text::grammar
