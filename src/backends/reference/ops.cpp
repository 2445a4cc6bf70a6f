#include "backends/reference/ops.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <numeric>

#include "base/error.h"

namespace quire::reference {
namespace {

// The indices of the `count` largest.
std::vector<int> best(const std::vector<double>& scores, int count) {
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return scores[index]; });
  order.resize(count);
  return order;
}

void set_length(std::span<float> x, double length) {
  const double factor = length / std::sqrt(dot(x, x) + op::Scan::kLengthEpsilon);
  for (float& value : x) value = static_cast<float>(value * factor);
}

}  // namespace

double dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

void rotate(std::span<float> head, const RopeSpec& rope, int position, const TokenMark& mark) {
  const size_t pairs = rope.frequencies.size();
  for (size_t i = 0; i < pairs; ++i) {
    const int shift = rope.axes.empty() ? 0 : mark.shift.at(rope.axes[i]);
    const double angle = static_cast<float>(position + shift) * rope.frequencies[i];
    const double x = head[i];
    const double y = head[i + pairs];
    head[i] = static_cast<float>((x * std::cos(angle) - y * std::sin(angle)) * rope.scale);
    head[i + pairs] = static_cast<float>((y * std::cos(angle) + x * std::sin(angle)) * rope.scale);
  }
}

float activate(Activation activation, float x) {
  const auto share = [&]() -> double {
    using enum Activation::Kind;
    switch (activation.kind) {
      case silu:
        return reference::sigmoid(x);
      case gelu:
        return (1 + std::erf(x / std::numbers::sqrt2)) / 2;
      case gelu_tanh:
        return (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
      case relu:
        return x > 0 ? 1 : 0;
      default:
        QUIRE_CHECK(activation.kind == linear);
        return activation.slope;
    }
  };
  if (activation.kind == Activation::Kind::sigmoid) return static_cast<float>(sigmoid(x));
  if (activation.kind == Activation::Kind::tanh)
    return activation.limit * std::tanh(x / activation.limit);
  return static_cast<float>(x * share());
}

float gate(Activation activation, float x, float value) {
  if (activation.kind != Activation::Kind::clamped_silu) return activate(activation, x) * value;
  const double clamped = std::min(x, activation.limit);
  return static_cast<float>(clamped * sigmoid(activation.slope * clamped) *
                            (std::clamp(value, -activation.limit, activation.limit) + 1));
}

Vector attend(const op::Attention& op, std::span<const float> query,
              const std::vector<std::span<const float>>& keys,
              const std::vector<std::span<const float>>& values, std::optional<float> sink) {
  std::vector<double> weights;
  for (const auto key : keys) {
    const double score = op.scale * dot(query, key);
    weights.push_back(op.cap > 0 ? op.cap * std::tanh(score / op.cap) : score);
  }
  if (sink) weights.push_back(*sink);
  const double top = std::ranges::max(weights);
  double total = 0;
  for (double& weight : weights) total += weight = std::exp(weight - top);

  Vector mixed(values.front().size());
  for (size_t i = 0; i < mixed.size(); ++i) {
    double sum = 0;
    for (size_t t = 0; t < values.size(); ++t) sum += weights[t] * values[t][i];
    mixed[i] = static_cast<float>(sum / total);
  }
  return mixed;
}

void Layers::normalize(const std::optional<Norm>& norm, std::span<float> x, size_t column) const {
  if (!norm) return;
  const auto size = static_cast<double>(x.size());
  const double mean = norm->centres ? std::accumulate(x.begin(), x.end(), 0.0) / size : 0;
  double squares = 0;
  for (const float value : x) squares += (value - mean) * (value - mean);
  const auto at = [&](WeightId id, size_t i) {
    return element(id, (column + i) % weight(id)[0].size());
  };
  for (size_t i = 0; i < x.size(); ++i) {
    const double scale = norm->scale ? double{norm->offset} + at(*norm->scale, i) : 1;
    x[i] = static_cast<float>((x[i] - mean) / std::sqrt(squares / size + norm->epsilon) * scale +
                              (norm->bias ? at(*norm->bias, i) : 0));
  }
}

Vector Layers::project(const op::Projection& projection, std::span<const float> x) const {
  Vector y;
  for (const Vector& row : weight(projection.weight)) {
    y.push_back(static_cast<float>(dot(x, row)) +
                (projection.bias ? element(*projection.bias, y.size()) : 0));
  }
  return y;
}

Vector Layers::gated(Activation activation, const op::Projection& gates,
                     const op::Projection& values, const Vector& x) const {
  Vector y = project(gates, x);
  std::ranges::transform(y, project(values, x), y.begin(), [&](float first, float second) {
    return gate(activation, first, second);
  });
  return y;
}

std::vector<std::pair<int, double>> Layers::route(const Routing& routing,
                                                  const Vector& logits) const {
  const double top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  std::vector<double> scores;
  std::vector<double> merits;
  for (const float logit : logits) {
    scores.push_back(routing.sigmoid ? sigmoid(logit) : std::exp(logit - top) / total);
    merits.push_back(scores.back() +
                     (routing.choice_bias ? element(*routing.choice_bias, merits.size()) : 0));
  }

  const ptrdiff_t size = std::ssize(merits) / routing.groups;
  std::vector<double> of_groups(routing.groups);
  for (int group = 0; group < routing.groups; ++group) {
    const std::vector own(merits.begin() + group * size, merits.begin() + (group + 1) * size);
    for (const int voter : best(own, routing.group_votes)) of_groups[group] += own[voter];
  }
  const std::vector<int> groups = best(of_groups, routing.chosen_groups);
  for (ptrdiff_t i = 0; i < std::ssize(merits); ++i) {
    if (std::ranges::count(groups, i / size) == 0) merits[i] = -HUGE_VAL;
  }

  std::vector<std::pair<int, double>> chosen;
  double sum = 0;
  for (const int expert : best(merits, routing.chosen)) {
    sum += chosen.emplace_back(expert, scores[expert]).second;
  }
  for (auto& [expert, share] : chosen) {
    share *= routing.scale / (routing.renormalizes ? sum : 1);
    if (routing.expert_scales) share *= element(*routing.expert_scales, expert);
  }
  return chosen;
}

Vector Layers::mix(const op::Mixture& op, const Vector& x, const Vector& router_in) const {
  Vector sum(x.size());
  for (const auto& [index, share] : route(op.routing, project(op.router, router_in))) {
    const op::Mixture::Expert& expert = op.experts[index];
    const Vector y = project(expert.down, gated(op.activation, expert.gate, expert.up, x));
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += static_cast<float>(share * y[i]);
  }
  return sum;
}

Vector Layers::convolve(const op::Convolve& op, const Vector& x, Matrix& state) const {
  const Matrix& taps = weight(op.weight);
  state.resize(taps.size(), Vector(taps[0].size()));
  Vector y(taps.size());
  for (size_t i = 0; i < y.size(); ++i) {
    state[i].erase(state[i].begin());
    state[i].push_back(x[i]);
    y[i] = activate(
        kSilu, static_cast<float>(dot(state[i], taps[i])) + (op.bias ? element(*op.bias, i) : 0));
  }
  return y;
}

// The state has a row for each head and element of a value.
Vector Layers::scan(const op::Scan& op, Vector qkv, const Vector& gates, Matrix& state) const {
  const bool delta = op.rule == op::Scan::Rule::delta;
  const auto part = [&](size_t index) {
    return std::span(qkv).subspan(index * op.key_dim, op.key_dim);
  };
  for (int h = 0; delta && h < op.key_heads; ++h) {
    set_length(part(h), 1 / std::sqrt(op.key_dim));
    set_length(part(op.key_heads + h), 1);
  }
  Vector y(static_cast<size_t>(op.heads) * op.value_dim);
  state.resize(y.size(), Vector(op.key_dim));
  for (size_t i = 0; i < y.size(); ++i) {
    const size_t h = i / op.value_dim;
    const std::span<const float> query = part(h / (op.heads / op.key_heads));
    const std::span<const float> key = part(op.key_heads + h / (op.heads / op.key_heads));
    const double value = qkv[qkv.size() - y.size() + i];
    const double a = gates[gates.size() - op.heads + h] + element(op.step_bias, h);
    const double step = std::clamp<double>(std::log1p(std::exp(a)), op.least_step, op.most_step);
    const double decay = std::exp(-std::exp(element(op.log_rate, h)) * step);
    const double update = delta ? sigmoid(gates[gates.size() - op.heads - op.heads + h]) *
                                      (value - decay * dot(state[i], key))
                                : step * value;
    for (int j = 0; j < op.key_dim; ++j)
      state[i][j] = static_cast<float>(decay * state[i][j] + key[j] * update);
    y[i] = static_cast<float>(dot(state[i], query) + (op.skip ? element(*op.skip, h) * value : 0));
  }
  return y;
}

}  // namespace quire::reference
