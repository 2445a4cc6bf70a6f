#pragma once

#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "program/media.h"
#include "program/program.h"

namespace quire::reference {

using Vector = std::vector<float>;
using Matrix = std::vector<Vector>;

double dot(std::span<const float> a, std::span<const float> b);
double sigmoid(double x);
void rotate(std::span<float> head, const RopeSpec& rope, int position, const TokenMark& mark);
float activate(Activation activation, float x);
float gate(Activation activation, float x, float value);

// softmax(scale * query . keys) * values
Vector attend(const op::Attention& op, std::span<const float> query,
              const std::vector<std::span<const float>>& keys,
              const std::vector<std::span<const float>>& values, std::optional<float> sink);

// The ops that treat each token alone, or with a state that the caller keeps.
class Layers {
 public:
  explicit Layers(std::vector<Matrix> weights) : weights_(std::move(weights)) {}

  const Matrix& weight(WeightId id) const { return weights_[raw(id)]; }
  float element(WeightId id, size_t index) const { return weight(id)[0][index]; }

  // `x` starts at this column of its row.
  void normalize(const std::optional<Norm>& norm, std::span<float> x, size_t column = 0) const;
  Vector project(const op::Projection& projection, std::span<const float> x) const;
  Vector gated(Activation activation, const op::Projection& gates, const op::Projection& values,
               const Vector& x) const;
  Vector mix(const op::Mixture& op, const Vector& x, const Vector& router_in) const;

  // An empty state is zero.
  Vector convolve(const op::Convolve& op, const Vector& x, Matrix& state) const;
  Vector scan(const op::Scan& op, Vector qkv, const Vector& gates, Matrix& state) const;

 private:
  std::vector<std::pair<int, double>> route(const Routing& routing, const Vector& logits) const;

  std::vector<Matrix> weights_;
};

}  // namespace quire::reference
