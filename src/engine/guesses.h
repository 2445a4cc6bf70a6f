#pragma once

#include <vector>

#include "base/ids.h"
#include "engine/pace.h"

namespace quire::engine {

// How a running sequence's speculation stands.
struct Guesses {
  Odds odds;

  // As of the span that was planned last.
  int wanted = 0;        // The drafts that its odds were worth.
  int verifying = 0;     // That span's drafts.
  int offered = 0;       // The most that the next span can verify.
  bool in_step = false;  // A draft model will have read all its tokens.

  // As of the span that was committed last.
  int asked = 0;
  std::vector<TokenId> proposal;
};

}  // namespace quire::engine
