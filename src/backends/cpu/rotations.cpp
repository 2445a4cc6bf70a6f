#include "backends/cpu/rotations.h"

#include <cmath>

namespace quire::cpu {

void Rotations::compute(const Batch& batch, Processor& processor) {
  constexpr int kCostOfAngle = 32;  // In elements of light work.
  const size_t count = spec_.frequencies.size();
  if (count == 0) return;
  cosines_.resize(batch.tokens.size() * count);
  sines_.resize(batch.tokens.size() * count);
  const int tokens = static_cast<int>(batch.tokens.size());
  processor.for_each_row(tokens, static_cast<int>(count) * kCostOfAngle, [&](int token) {
    const auto& [row, position, mark] = batch.tokens[token];
    for (size_t i = 0; i < count; ++i) {
      const int shift = spec_.axes.empty() ? 0 : mark.shift[spec_.axes[i]];
      const float angle = static_cast<float>(position + shift) * spec_.frequencies[i];
      cosines_[token * count + i] = std::cos(angle) * spec_.scale;
      sines_[token * count + i] = std::sin(angle) * spec_.scale;
    }
  });
}

}  // namespace quire::cpu
