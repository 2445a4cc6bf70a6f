#pragma once

#include <optional>
#include <span>
#include <vector>

#include "program/lookup.h"
#include "program/program.h"
#include "program/step.h"

namespace quire {

inline constexpr int kMostDrafts = 32;

// What a back end makes room for. The proposer is the lookup, or else the program's Drafter.
struct Speculation {
  int drafts = 0;  // The most in a span. 0 is no speculation.
  std::optional<Lookup> lookup;
};

// One run of a Drafter's ops, after a step's drafts are settled. Its positions take them all for
// accepted, as the host's do.
struct DraftPass {
  struct Pick {
    int span;      // Of the step.
    int position;  // Where the draft goes in the row.
    // Which of the next pass's tokens takes this output's features, if any does.
    std::optional<int> carried;
  };

  std::vector<Span> spans;
  std::vector<Pick> picks;  // One for each output.
  // If so, the spans are the step's own, rejected drafts and all, so that they line up with the
  // model's features. An output is then that of the last token accepted.
  bool has_rejected = false;
};

// The first reads what is new, and picks each row's first draft. Each later one picks one more.
std::vector<DraftPass> plan_passes(const Drafter& drafter, std::span<const Span> spans);

}  // namespace quire
