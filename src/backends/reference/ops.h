#pragma once

#include <span>
#include <vector>

#include "program/program.h"

namespace quire::reference {

using Vector = std::vector<float>;
using Matrix = std::vector<Vector>;

double dot(std::span<const float> a, std::span<const float> b);
void normalize(std::span<float> x, std::span<const float> scale, float epsilon);
void rotate(std::span<float> head, const RopeSpec& rope, int position);
float activate(Activation activation, float x);

// softmax(scale * query . keys) * values
Vector attend(std::span<const float> query, const std::vector<std::span<const float>>& keys,
              const std::vector<std::span<const float>>& values, float scale);

}  // namespace quire::reference
