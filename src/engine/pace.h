#pragma once

// How many drafts are worth their price.

#include <span>

#include "engine/step_costs.h"

namespace quire::engine {

// How often a sequence's drafts have lately been right. Matches come in runs, so a first draft is
// counted apart from one that follows an accepted draft.
struct Odds {
  double first = 0.6;
  double next = 0.7;

  // The first `right` drafts were right, and the one after them wrong if `missed`.
  void learn(int right, bool missed, double weight);

  // Without drafts nothing is learnt, so the odds creep back until one is tried again.
  void recover();

  // How many drafts are each at least this likely to be accepted.
  int drafts_above(double threshold, int most) const;
};

// What gives a step the most tokens for its time.
struct Pace {
  double threshold = 0;  // The least chance at which a draft pays for being verified.
  int longest = 0;       // The most to propose.
};

Pace choose_pace(std::span<const Odds> rows, StepCosts::Prices prices, int most);

}  // namespace quire::engine
