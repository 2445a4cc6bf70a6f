#pragma once

// As NumPy computes them, except that no values give 0.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

namespace quire::cli::bench {

inline double mean(std::span<const double> values) {
  return values.empty() ? 0 : std::reduce(values.begin(), values.end()) / values.size();
}

inline double standard_deviation(std::span<const double> values) {
  const double centre = mean(values);
  double sum = 0;
  for (const double value : values) sum += (value - centre) * (value - centre);
  return values.empty() ? 0 : std::sqrt(sum / values.size());
}

// Interpolates between neighbours.
inline double percentile(std::vector<double> values, double percentage) {
  if (values.empty()) return 0;
  const double place = static_cast<double>(values.size() - 1) * percentage / 100;
  const auto below = values.begin() + static_cast<ptrdiff_t>(place);
  std::ranges::nth_element(values, below);
  if (below + 1 == values.end()) return *below;
  return std::lerp(*below, *std::min_element(below + 1, values.end()), place - std::floor(place));
}

}  // namespace quire::cli::bench
