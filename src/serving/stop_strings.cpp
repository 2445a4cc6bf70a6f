#include "serving/stop_strings.h"

#include <algorithm>
#include <utility>

namespace quire::serving {

StopScanner::Pattern::Pattern(std::string stop) : text(std::move(stop)), borders(text.size() + 1) {
  for (size_t length = 2; length <= text.size(); ++length) {
    borders[length] = advance(borders[length - 1], text[length - 1]);
  }
}

size_t StopScanner::Pattern::advance(size_t matched, char byte) const {
  while (matched > 0 && (matched == text.size() || text[matched] != byte)) {
    matched = borders[matched];
  }
  return text[matched] == byte ? matched + 1 : 0;
}

StopScanner::StopScanner(const std::vector<std::string>& stops, bool keep_stop)
    : patterns_(std::make_shared<std::vector<Pattern>>(stops.begin(), stops.end())),
      keep_stop_(keep_stop),
      matched_(stops.size()) {}

std::optional<std::string> StopScanner::push(std::string_view piece, bool may_stop,
                                             std::string& out) {
  for (const char byte : piece) {
    held_ += byte;
    const Pattern* found = advance_all(byte);
    if (found != nullptr && may_stop) {
      release(keep_stop_ ? 0 : found->text.size(), out);
      held_.clear();
      return found->text;
    }
  }
  // A partial match starts where a character does, so what is released ends with a whole one.
  release(keep_stop_ || matched_.empty() ? 0 : std::ranges::max(matched_), out);
  return std::nullopt;
}

void StopScanner::flush(std::string& out) { release(0, out); }

const StopScanner::Pattern* StopScanner::advance_all(char byte) {
  const Pattern* found = nullptr;
  for (size_t i = 0; i < matched_.size(); ++i) {
    const Pattern& pattern = (*patterns_)[i];
    matched_[i] = pattern.advance(matched_[i], byte);
    if (found == nullptr && matched_[i] == pattern.text.size()) found = &pattern;
  }
  return found;
}

void StopScanner::release(size_t keep, std::string& out) {
  const size_t count = held_.size() - keep;
  out.append(held_, 0, count);
  held_.erase(0, count);
}

}  // namespace quire::serving
