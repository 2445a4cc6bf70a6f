#pragma once

#include <cstdint>
#include <span>

#include "base/ids.h"

namespace quire::engine {

// Limits which token may come next, given those before it. One sequence owns it. The engine calls
// it on worker threads, one call at a time, while the model runs. Steps do not wait for a slow
// call. If a call throws, or leaves no token, the request ends with Finish::stuck.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Clears the bit of each token that may not come next: bit t % 32 of word t / 32.
  virtual void restrict(std::span<uint32_t> mask) = 0;

  // The token that was drawn. It is not called for the sequence's last.
  virtual void accept(TokenId token) = 0;

  // Drafts are accepted between these two, and the second undoes them. A mask was just made when
  // the first is called.
  virtual void mark() = 0;
  virtual void rewind() = 0;
};

}  // namespace quire::engine
