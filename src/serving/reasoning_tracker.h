#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "serving/structure.h"

namespace quire::serving {

// What the parser knows of reasoning, besides its usual markers.
struct OtherMarkers {
  std::vector<std::string_view> starts;
  std::vector<std::string_view> ends;  // One that begins the usual marker must go on as that does.
  std::string_view barred;             // It may not be written in reasoning.
  std::string_view answer_start;       // What comes before an answer that has no reasoning.
};

// Follows an output's text to tell whether it is reasoning, however tokens split the markers.
class ReasoningTracker {
 public:
  enum class Phase { undecided, reasoning, answer };

  // For an output that is all answer.
  ReasoningTracker() = default;
  ReasoningTracker(ReasoningMarkers markers, OtherMarkers others);

  Phase phase() const { return phase_; }
  bool is_over_budget() const;

  // Takes one token's bytes.
  void push(std::string_view bytes);

  // The rest of the end marker, once so much is written that the parser has left the reasoning.
  std::string_view owed() const;

  // The ways to finish the first header, while one of them must come before anything else.
  std::vector<std::string_view> openings() const;

  // Whether the text ends with the first part of a marker.
  bool is_within_marker() const { return phase_ == Phase::reasoning && !held_.empty(); }

  // Whether these bytes would finish the barred marker, or run past an end with more than
  // whitespace.
  bool refuses(std::string_view bytes) const;

 private:
  void look_for_start();
  void look_for_end();
  bool begins_marker(std::string_view text) const;

  ReasoningMarkers markers_;
  OtherMarkers others_;
  Phase phase_ = Phase::answer;
  std::string held_;      // The end of the text, as far as it could begin an awaited marker.
  bool closing_ = false;  // What is held must become the end marker.
  int tokens_ = 0;
};

}  // namespace quire::serving
