#include "backends/reference/ops.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace quire::reference {

double dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

void normalize(std::span<float> x, std::span<const float> scale, float epsilon) {
  const double root_mean_square = std::sqrt(dot(x, x) / static_cast<double>(x.size()) + epsilon);
  for (size_t i = 0; i < x.size(); ++i)
    x[i] = static_cast<float>(x[i] / root_mean_square * scale[i]);
}

void rotate(std::span<float> head, const RopeSpec& rope, int position) {
  const size_t pairs = rope.frequencies.size();
  for (size_t i = 0; i < pairs; ++i) {
    const double angle = static_cast<float>(position) * rope.frequencies[i];
    const double x = head[i];
    const double y = head[i + pairs];
    head[i] = static_cast<float>((x * std::cos(angle) - y * std::sin(angle)) * rope.scale);
    head[i + pairs] = static_cast<float>((y * std::cos(angle) + x * std::sin(angle)) * rope.scale);
  }
}

float activate(Activation activation, float x) {
  QUIRE_CHECK(activation == Activation::silu);
  return x / (1 + std::exp(-x));
}

Vector attend(std::span<const float> query, const std::vector<std::span<const float>>& keys,
              const std::vector<std::span<const float>>& values, float scale) {
  std::vector<double> weights;
  weights.reserve(keys.size());
  for (const auto key : keys) weights.push_back(scale * dot(query, key));
  const double top = std::ranges::max(weights);
  double total = 0;
  for (double& weight : weights) total += weight = std::exp(weight - top);

  Vector mixed(query.size());
  for (size_t i = 0; i < mixed.size(); ++i) {
    double sum = 0;
    for (size_t t = 0; t < values.size(); ++t) sum += weights[t] * values[t][i];
    mixed[i] = static_cast<float>(sum / total);
  }
  return mixed;
}

}  // namespace quire::reference
