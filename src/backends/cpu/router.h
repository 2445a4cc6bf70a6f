#pragma once

#include <span>
#include <vector>

#include "backends/cpu/weights.h"

namespace quire::cpu {

struct Choice {
  int expert;
  float share;
};

// Chooses a token's experts, as Routing lays down. Each thread has one.
class alignas(kCacheLine) Router {
 public:
  // Whatever the logits hold, NaN included, the experts are distinct.
  void choose(const Routing& routing, const Weights& weights, const Kernels& kernels,
              std::span<const float> logits, std::span<Choice> chosen);

 private:
  void keep_best_groups(const Routing& routing);

  std::vector<float> scores_;
  std::vector<float> merits_;
  std::vector<float> of_groups_;
  std::vector<float> votes_;
};

}  // namespace quire::cpu
