#include "models/vision/vit.h"

#include <string>

namespace quire::models {

VitShape::VitShape(const Config& config, std::string_view defaults)
    : config(config.find<Config>("vision_config")->with_defaults(defaults)),
      is_clip(this->config.find<std::string>("model_type") == "clip_vision_model"),
      image_size(this->config.bounded("image_size", 1 << 12)),
      patch(this->config.bounded("patch_size", image_size / 2)),
      layers(this->config.bounded("num_hidden_layers", kMaxLayers)) {
  this->config.require("num_channels", 3, "only three colours are supported");
}

Vit::Vit(const VitShape& shape, const Weights& weights, std::string_view name)
    : Tower(shape.config, weights, "{}"), shape_(shape), root_(*this / name) {
  if (!weights.has((root_ / "embeddings.patch_embedding.weight").name()))
    root_ = root_ / "vision_model";
}

std::vector<Value> Vit::states(const op::Input::Pixels& pixels, int layers) {
  const int width = config().bounded("hidden_size", kMaxWidth);
  const int inner = config().bounded("intermediate_size", 1 << 20);
  const Scope tables = root_ / "embeddings";
  const auto leader =
      shape_.is_clip ? std::optional((tables / "class_embedding").vector(width)) : std::nullopt;
  const WeightId table = (tables / "position_embedding").embedding(shape_.patches(), width);
  Value x = embed_patches(tables / "patch_embedding", width, {shape_.patch, shape_.patch}, pixels,
                          !shape_.is_clip);
  x += embed_grid(program(), table, shape_.side(), leader);
  if (shape_.is_clip) x = norm(root_ / "pre_layrnorm", x);

  std::vector states{x};
  for (const Scope& layer : (root_ / "encoder.layers").numbered(layers)) {
    const Scope attention = layer / "self_attn";
    const auto part = [&](const char* name) { return widening(attention / name, x, width, true); };
    const Value qkv =
        linear(norm(layer / "layer_norm1", x), {part("q_proj"), part("k_proj"), part("v_proj")});
    x += narrowing(attention / "out_proj", attend_both_ways(qkv, "num_attention_heads"), width,
                   true);
    const Value hidden =
        activated(layer / "mlp.fc1", norm(layer / "layer_norm2", x), inner, "hidden_act");
    states.push_back(x += narrowing(layer / "mlp.fc2", hidden, width, true));
  }
  return states;
}

Value Vit::output(const op::Input::Pixels& pixels) {
  return norm(root_ / "post_layernorm", states(pixels, shape_.layers).back());
}

}  // namespace quire::models
