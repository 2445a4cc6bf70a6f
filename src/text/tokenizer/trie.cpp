#include "text/tokenizer/trie.h"

#include <algorithm>
#include <queue>
#include <span>
#include <utility>

namespace quire::text::tokenizer {

Trie::Trie(const Vocabulary& vocabulary) {
  using Key = std::pair<std::string_view, TokenId>;
  std::vector<Key> keys;
  keys.reserve(vocabulary.count());
  for (const auto& [spelling, id] : vocabulary.entries()) keys.emplace_back(spelling, id);
  std::ranges::sort(keys);

  // The keys below a node, each less the bytes that lead to it.
  std::queue<std::span<Key>> waiting;
  waiting.emplace(keys);
  labels_ += '\0';
  for (; !waiting.empty(); waiting.pop()) {
    const std::span<Key> below = waiting.front();
    Branch branch{static_cast<uint32_t>(labels_.size()), kNoToken};
    auto key = below.begin();
    for (; key != below.end() && key->first.empty(); ++key) branch.token = key->second;
    nodes_.push_back(branch);
    while (key != below.end()) {
      const auto first = key;
      const char label = key->first.front();
      for (; key != below.end() && key->first.front() == label; ++key) key->first.remove_prefix(1);
      labels_ += label;
      waiting.emplace(first, key);
    }
  }
  nodes_.push_back({static_cast<uint32_t>(labels_.size()), kNoToken});
}

std::optional<Trie::State> Trie::after(std::string_view prefix) const {
  uint32_t node = raw(State::root);
  for (const char byte : prefix) {
    node = child(node, byte);
    if (node == kNoChild) return std::nullopt;
  }
  return State{node};
}

}  // namespace quire::text::tokenizer
