#pragma once

#include <string>
#include <string_view>

#include "serving/structure.h"

namespace quire::serving {

// Follows an output's text to tell whether it is reasoning, however tokens split the markers.
class ReasoningTracker {
 public:
  enum class Phase { undecided, reasoning, answer };

  // For an output that is all answer.
  ReasoningTracker() = default;
  explicit ReasoningTracker(ReasoningMarkers markers);

  Phase phase() const { return phase_; }
  bool is_over_budget() const;

  // Takes one token's bytes.
  void push(std::string_view bytes);

  // Whether the text ends with the first part of the end marker.
  bool is_within_end() const { return phase_ == Phase::reasoning && !held_.empty(); }

  // Whether these bytes would finish the end marker and go on with more than whitespace.
  bool overruns_end(std::string_view bytes) const;

 private:
  void look_for_start();
  void look_for_end();

  ReasoningMarkers markers_;
  Phase phase_ = Phase::answer;
  std::string held_;  // The end of the text, as far as it could begin the awaited marker.
  int tokens_ = 0;
};

}  // namespace quire::serving
