#include "serving/reasoning_tracker.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"

namespace quire::serving {

ReasoningTracker::ReasoningTracker(ReasoningMarkers markers, OtherMarkers others)
    : markers_(std::move(markers)), others_(std::move(others)) {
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

std::string_view ReasoningTracker::owed() const {
  if (phase_ != Phase::reasoning || !closing_) return {};
  return std::string_view(markers_.end).substr(held_.size());
}

std::vector<std::string_view> ReasoningTracker::openings() const {
  std::vector<std::string_view> rests;
  if (phase_ != Phase::undecided || others_.answer_start.empty()) return rests;
  for (const std::string_view marker : {std::string_view(markers_.start), others_.answer_start}) {
    if (marker.starts_with(held_)) rests.push_back(marker.substr(held_.size()));
  }
  return rests;
}

bool ReasoningTracker::refuses(std::string_view bytes) const {
  const std::string text = held_ + std::string(bytes);
  if (!others_.barred.empty() && text.find(others_.barred) != std::string::npos) return true;
  const auto overruns = [&](std::string_view end) {
    const size_t at = text.find(end);
    if (at == std::string::npos) return false;
    const std::string_view rest = std::string_view(text).substr(at);
    const std::string_view whole = markers_.end.starts_with(end) ? markers_.end : end;
    if (whole.starts_with(rest)) return false;
    return !rest.starts_with(whole) || !trim(rest.substr(whole.size())).empty();
  };
  return overruns(markers_.end) || std::ranges::any_of(others_.ends, overruns);
}

void ReasoningTracker::look_for_start() {
  held_.erase(0, held_.find_first_not_of(" \t\r\n"));
  bool may_start = false;
  const auto opens = [&](std::string_view start) {
    may_start = may_start || start.starts_with(held_);
    if (!held_.starts_with(start)) return false;
    held_.erase(0, start.size());
    return true;
  };
  if (opens(trim(markers_.start)) || std::ranges::any_of(others_.starts, opens)) {
    phase_ = Phase::reasoning;
  } else if ((!others_.answer_start.empty() && opens(others_.answer_start)) || !may_start) {
    phase_ = Phase::answer;
  }
}

void ReasoningTracker::look_for_end() {
  if (held_.find(markers_.end) != std::string::npos) {
    phase_ = Phase::answer;
    return;
  }
  for (const std::string_view end : others_.ends) {
    const size_t at = held_.find(end);
    if (at == std::string::npos) continue;
    held_.erase(0, at);
    closing_ = markers_.end.starts_with(held_);
    if (!closing_) phase_ = Phase::answer;
    return;
  }
  std::string_view tail = held_;
  while (!begins_marker(tail)) tail.remove_prefix(1);
  held_.erase(0, held_.size() - tail.size());
}

bool ReasoningTracker::begins_marker(std::string_view text) const {
  const auto begun = [&](std::string_view marker) { return marker.starts_with(text); };
  return begun(markers_.end) || begun(others_.barred) || std::ranges::any_of(others_.ends, begun);
}

}  // namespace quire::serving
