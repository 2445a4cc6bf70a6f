#include "serving/reasoning_tracker.h"

#include <utility>

#include "base/strings.h"

namespace quire::serving {

ReasoningTracker::ReasoningTracker(ReasoningMarkers markers) : markers_(std::move(markers)) {
  if (markers_.end.empty()) return;
  if (markers_.open) {
    phase_ = Phase::reasoning;
  } else if (!markers_.start.empty()) {
    phase_ = Phase::undecided;
  }
}

bool ReasoningTracker::is_over_budget() const {
  return phase_ == Phase::reasoning && markers_.budget && tokens_ >= *markers_.budget;
}

void ReasoningTracker::push(std::string_view bytes) {
  if (phase_ == Phase::answer) return;
  held_ += bytes;
  if (phase_ == Phase::reasoning) ++tokens_;
  if (phase_ == Phase::undecided) look_for_start();
  if (phase_ == Phase::reasoning) look_for_end();
}

bool ReasoningTracker::overruns_end(std::string_view bytes) const {
  const std::string text = held_ + std::string(bytes);
  const size_t at = text.find(markers_.end);
  return at != std::string::npos &&
         !trim(std::string_view(text).substr(at + markers_.end.size())).empty();
}

void ReasoningTracker::look_for_start() {
  const std::string_view start = trim(markers_.start);
  held_.erase(0, held_.find_first_not_of(" \t\r\n"));
  if (held_.starts_with(start)) {
    held_.erase(0, start.size());
    phase_ = Phase::reasoning;
  } else if (!start.starts_with(held_)) {
    phase_ = Phase::answer;
  }
}

void ReasoningTracker::look_for_end() {
  if (held_.find(markers_.end) != std::string::npos) {
    phase_ = Phase::answer;
    return;
  }
  std::string_view tail = held_;
  while (!markers_.end.starts_with(tail)) tail.remove_prefix(1);
  held_.erase(0, held_.size() - tail.size());
}

}  // namespace quire::serving
