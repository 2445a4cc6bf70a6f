#pragma once

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "base/ids.h"
#include "program/sampling.h"

namespace quire::test {

// Seeded, and the same with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : seed_(seed) {}

  double fraction() { return uniform_draw(seed_, count_++); }
  bool chance(double probability) { return fraction() < probability; }
  int between(int low, int high) { return low + static_cast<int>(fraction() * (high - low + 1)); }

  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

  std::vector<TokenId> tokens(int count, int vocab_size) {
    std::vector<TokenId> result(count);
    for (TokenId& token : result) token = TokenId{between(0, vocab_size - 1)};
    return result;
  }

 private:
  uint64_t seed_;
  int32_t count_ = 0;
};

}  // namespace quire::test
