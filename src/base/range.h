#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace quire {

// A stretch of an array, or of a matrix's rows or columns.
struct Range {
  int32_t first = 0;
  int32_t count = 0;

  auto operator<=>(const Range&) const = default;

  constexpr int32_t end() const { return first + count; }

  template <typename T>
  std::span<const T> of(const std::vector<T>& all) const {
    return std::span(all).subspan(first, count);
  }
};

template <typename T, typename More>
Range append(std::vector<T>& all, const More& more) {
  const Range range{static_cast<int32_t>(all.size()), static_cast<int32_t>(more.size())};
  all.insert(all.end(), more.begin(), more.end());
  return range;
}

}  // namespace quire
