#include "media/images/kernel.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace quire::media {
namespace {

int radius(Filter filter) {
  return filter == Filter::bilinear ? 1 : filter == Filter::bicubic ? 2 : 3;
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

double response(Filter filter, double x) {
  if (x >= radius(filter)) return 0;
  if (filter == Filter::bilinear) return 1 - x;
  if (filter == Filter::lanczos) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;  // Catmull-Rom.
}

}  // namespace

Kernel::Kernel(int old_length, int new_length, Filter filter) {
  const double scale = static_cast<double>(old_length) / new_length;
  const double stretch = std::max(scale, 1.0);
  const double reach = radius(filter) * stretch;
  std::vector<double> exact;
  for (int position = 0; position < new_length; ++position) {
    const double centre = scale * (position + 0.5);
    const int first = std::max(static_cast<int>(std::floor(centre - reach + 0.5)), 0);
    const int end = std::min(static_cast<int>(std::floor(centre + reach + 0.5)), old_length);
    double total = 0;
    for (int i = first; i < end; ++i)
      total += exact.emplace_back(response(filter, std::abs(i - centre + 0.5) * (1 / stretch)));
    for (double& weight : std::span(exact).subspan(starts_.back())) weight /= total;
    firsts_.push_back(first);
    starts_.push_back(exact.size());
  }

  // As many bits as the largest weight leaves, while a sum still fits in 32.
  const double largest = std::ranges::max(exact);
  while (std::lround(std::ldexp(largest, fraction_bits_)) > std::numeric_limits<int16_t>::max())
    --fraction_bits_;
  weights_.reserve(exact.size());
  for (const double weight : exact)
    weights_.push_back(static_cast<int16_t>(std::lround(std::ldexp(weight, fraction_bits_))));
}

}  // namespace quire::media
