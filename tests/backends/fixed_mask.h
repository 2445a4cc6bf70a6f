#pragma once

#include <algorithm>
#include <vector>

#include "engine/constraint.h"
#include "program/mask.h"
#include "support/random.h"

namespace quire::test {

// Allows about this share of the tokens, and always the last.
struct FixedMask final : engine::Constraint {
  FixedMask(Random& random, int vocab_size, double share) : bits(mask_words(vocab_size)) {
    for (int id = 0; id < vocab_size; ++id) {
      if (random.chance(share) || id == vocab_size - 1) bits[id / 32] |= 1U << id % 32;
    }
  }

  void restrict(std::span<uint32_t> mask) override { std::ranges::copy(bits, mask.begin()); }
  void accept(TokenId /*token*/) override {}
  void mark() override {}
  void rewind() override {}

  std::vector<uint32_t> bits;
};

}  // namespace quire::test
