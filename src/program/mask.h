#pragma once

// A mask has a bit for each token of the vocabulary, which is set if the token may be drawn.

#include <cstdint>
#include <functional>
#include <span>

#include "base/ids.h"
#include "base/rounding.h"

namespace quire {

constexpr int mask_words(int vocab_size) { return ceil_div(vocab_size, 32); }

constexpr bool allows(const uint32_t* mask, TokenId token) {
  return (mask[raw(token) / 32] >> (raw(token) % 32) & 1) != 0;
}

// Fills in all of a step's masks, which lie one after another.
using MaskWriter = std::function<void(std::span<uint32_t>)>;

}  // namespace quire
