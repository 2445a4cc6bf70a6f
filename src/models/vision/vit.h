#pragma once

// The vision transformers of CLIP and SigLIP, which take a square of one size.

#include <vector>

#include "models/tower.h"

namespace quire::models {

struct VitShape {
  // `config` is the model's whole one. `defaults` are for its vision_config.
  VitShape(const Config& config, std::string_view defaults);

  int side() const { return image_size / patch; }  // In patches.
  int patches() const { return side() * side() + (is_clip ? 1 : 0); }

  Config config;
  bool is_clip;
  int image_size;
  int patch;
  int layers;
};

inline constexpr std::string_view kSiglipDefaults = R"({
    "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
    "num_attention_heads": 12, "image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-6,
    "hidden_act": "gelu_pytorch_tanh"})";

class Vit : public Tower {
 public:
  // Its tensors are under `name`, or under a `vision_model` there.
  Vit(const VitShape& shape, const Weights& weights, std::string_view name);

  // The embeddings, and then the output of each of the first `layers`.
  std::vector<Value> states(const op::Input::Pixels& pixels, int layers);
  // The last of all of those, after the final norm.
  Value output(const op::Input::Pixels& pixels);

  float epsilon() const { return static_cast<float>(config().positive("layer_norm_eps")); }

 private:
  Value norm(const Scope& scope, Value x) const {
    return normalize(x, scope.layer_norm(x.width(), epsilon()));
  }

  const VitShape& shape_;
  Scope root_;
};

}  // namespace quire::models
