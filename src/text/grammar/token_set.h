#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "base/ids.h"

namespace quire::text::grammar {

// A set of tokens, laid out as a mask: token t is bit t % 32 of word t / 32.
class TokenSet {
 public:
  explicit TokenSet(int vocab_size) : words_((vocab_size + 31) / 32) {}

  static TokenSet all(int vocab_size) {
    TokenSet set(vocab_size);
    std::ranges::fill(set.words_, ~uint32_t{0});
    if (vocab_size % 32 != 0) set.words_.back() >>= 32 - vocab_size % 32;
    return set;
  }

  static bool has(std::span<const uint32_t> mask, TokenId token) {
    return (mask[raw(token) / 32] & bit(token)) != 0;
  }
  static void erase(std::span<uint32_t> mask, TokenId token) {
    mask[raw(token) / 32] &= ~bit(token);
  }

  bool has(TokenId token) const { return has(words_, token); }
  void insert(TokenId token) { words_[raw(token) / 32] |= bit(token); }
  void erase(TokenId token) { erase(words_, token); }
  void clear() { std::ranges::fill(words_, 0); }

  bool meets(std::span<const uint32_t> mask) const {
    for (size_t i = 0; i < words_.size(); ++i) {
      if ((words_[i] & mask[i]) != 0) return true;
    }
    return false;
  }
  bool empty() const { return !meets(words_); }

  // Clears the bits of `mask` that are not in this set.
  void restrict(std::span<uint32_t> mask) const {
    for (size_t i = 0; i < words_.size(); ++i) mask[i] &= words_[i];
  }

  std::span<uint32_t> words() { return words_; }

 private:
  static uint32_t bit(TokenId token) { return uint32_t{1} << (raw(token) % 32); }

  std::vector<uint32_t> words_;
};

}  // namespace quire::text::grammar
