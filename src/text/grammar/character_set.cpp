#include "text/grammar/character_set.h"

#include <algorithm>
#include <string_view>

#include <fmt/core.h>

#include "base/utf8.h"

namespace quire::text::grammar {
namespace {

constexpr char32_t kLastCodePoint = 0x10ffff;

std::string escaped(char32_t c) {
  constexpr std::u32string_view kOperators = U"^$.*+?\\()[]{}|-";
  if (c < ' ' || (c >= 0x7f && c <= 0xffff)) return fmt::format("\\u{:04x}", uint32_t{c});
  std::string text = kOperators.find(c) == std::u32string_view::npos ? "" : "\\";
  utf8::append(text, c);
  return text;
}

// XGrammar rewrites a class, and then misreads a caret at its start, even an escaped one, and a
// hexadecimal digit after an escaped character. So control characters go last, and then the caret.
std::string class_body(const CharacterSet& set) {
  const CharacterSet caret{{'^', '^'}};
  std::vector<CharacterSet::Range> ranges = set.without(caret).ranges();
  std::ranges::stable_partition(ranges, [](auto range) { return range.first >= ' '; });
  std::string text;
  for (const auto [first, last] : ranges) {
    text += first == last ? escaped(first) : escaped(first) + "-" + escaped(last);
  }
  return caret.without(set).empty() ? text + "\\^" : text;
}

}  // namespace

CharacterSet::CharacterSet(std::initializer_list<Range> ranges) : ranges_(ranges) { add({}); }

void CharacterSet::add(const CharacterSet& other) {
  std::vector<Range> all = other.ranges_;
  all.insert(all.end(), ranges_.begin(), ranges_.end());
  std::ranges::sort(all, {}, &Range::first);
  ranges_.clear();
  for (const Range& range : all) {
    if (ranges_.empty() || range.first > ranges_.back().last + 1) ranges_.push_back(range);
    ranges_.back().last = std::max(ranges_.back().last, range.last);
  }
}

CharacterSet CharacterSet::complement() const {
  CharacterSet result;
  char32_t next = 0;
  for (const Range& range : ranges_) {
    if (range.first > next) result.ranges_.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCodePoint) result.ranges_.push_back({next, kLastCodePoint});
  return result;
}

CharacterSet CharacterSet::without(const CharacterSet& other) const {
  CharacterSet outside = complement();
  outside.add(other);
  return outside.complement();
}

std::string CharacterSet::regex() const {
  if (is_single()) return escaped(ranges_[0].first);
  const CharacterSet outside = complement();
  if (ranges_.back().last == kLastCodePoint && !outside.empty()) {
    return "[^" + class_body(outside) + "]";
  }
  return "[" + class_body(*this) + "]";
}

}  // namespace quire::text::grammar
