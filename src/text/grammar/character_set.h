#pragma once

#include <initializer_list>
#include <string>
#include <vector>

namespace quire::text::grammar {

// A set of code points.
class CharacterSet {
 public:
  struct Range {
    char32_t first;
    char32_t last;
  };

  CharacterSet() = default;
  CharacterSet(std::initializer_list<Range> ranges);

  void add(const CharacterSet& other);
  CharacterSet complement() const;
  CharacterSet without(const CharacterSet& other) const;

  // In order, and none touches the next.
  const std::vector<Range>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool is_single() const { return ranges_.size() == 1 && ranges_[0].first == ranges_[0].last; }

  // A regex for one character of the set, which must not be empty.
  std::string regex() const;

 private:
  std::vector<Range> ranges_;
};

}  // namespace quire::text::grammar
