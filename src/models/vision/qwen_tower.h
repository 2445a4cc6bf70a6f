#pragma once

// The encoders of Qwen2-VL to Qwen3.5, which take a grid of any size.

#include <vector>

#include "models/config.h"
#include "models/weights.h"

namespace quire::models {

struct QwenShape {
  enum class Version { v2, v2_5, v3, v3_5 };

  // `whole` is the model's config.
  QwenShape(const Config& whole, Version version);

  bool is_third() const { return version >= Version::v3; }
  int unit() const { return patch * block; }  // The side of a feature, in pixels.

  Version version;
  Config config;
  int patch;
  int block;
  int frames;      // In a patch.
  int window = 0;  // In blocks.
  std::vector<int> deep_layers;
};

Program build_qwen_tower(const QwenShape& shape, const Weights& weights,
                         const op::Input::Pixels& pixels);

}  // namespace quire::models
