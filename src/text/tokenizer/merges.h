#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "base/ids.h"

namespace quire::text::tokenizer {

// The rules of a BPE model: which two tokens join into which third, and in what order.
class Merges {
 public:
  explicit Merges(size_t capacity);

  // A rule yields to all that were added before it.
  void add(TokenId left, TokenId right, TokenId joined);

  // Applies the best rule at its leftmost place until none applies, in O(n log n) time. The tokens
  // that remain are moved to the front, and their number is returned.
  size_t apply(std::span<TokenId> tokens) const;

 private:
  static constexpr uint32_t kNever = std::numeric_limits<uint32_t>::max();
  static constexpr size_t kLongestScanned = 32;

  struct Rule {
    uint32_t rank = kNever;
    TokenId joined{};
  };
  struct Slot {
    uint64_t pair = 0;
    Rule rule;
  };

  size_t slot_of(uint64_t pair) const;
  Rule find(TokenId left, TokenId right) const;
  size_t apply_by_scanning(std::span<TokenId> tokens) const;
  size_t apply_with_heap(std::span<TokenId> tokens) const;

  std::vector<Slot> slots_;  // A hash table with linear probing, at most half full.
  uint32_t count_ = 0;
};

}  // namespace quire::text::tokenizer
