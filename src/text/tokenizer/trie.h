#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "text/tokenizer/vocabulary.h"

namespace quire::text::tokenizer {

// Finds the tokens of a vocabulary that a text begins with.
class Trie {
 public:
  // What has been read so far.
  enum class State : uint32_t { root };

  explicit Trie(const Vocabulary& vocabulary);

  // Nothing if no token begins with `prefix`.
  std::optional<State> after(std::string_view prefix) const;

  // Calls visit(token, length) for each token that reading on into `text` ends, shortest first.
  template <typename Visit>
  void for_each_match(State from, std::string_view text, Visit visit) const {
    uint32_t node = raw(from);
    for (size_t at = 0; at < text.size(); ++at) {
      node = child(node, text[at]);
      if (node == kNoChild) return;
      if (nodes_[node].token != kNoToken) visit(nodes_[node].token, at + 1);
    }
  }

 private:
  static constexpr uint32_t kNoChild = 0;
  static constexpr TokenId kNoToken{-1};

  // In breadth-first order, so a node's children end where those of the next node begin.
  struct Branch {
    uint32_t first_child;
    TokenId token;
  };

  uint32_t child(uint32_t node, char byte) const {
    const uint32_t first = nodes_[node].first_child;
    const std::string_view labels(labels_.data() + first, nodes_[node + 1].first_child - first);
    const size_t found = labels.find(byte);
    return found == std::string_view::npos ? kNoChild : first + static_cast<uint32_t>(found);
  }

  std::vector<Branch> nodes_;
  std::string labels_;  // The byte that leads to each node.
};

}  // namespace quire::text::tokenizer
