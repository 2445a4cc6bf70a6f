#include "models/vision/qwen_tower.h"

#include <algorithm>
#include <cmath>

#include "models/tower.h"

namespace quire::models {
namespace {

using enum QwenShape::Version;

constexpr float kEpsilon = 1e-6F;

std::string_view defaults_of(QwenShape::Version version) {
  if (version == v2) {
    return R"({"depth": 32, "embed_dim": 1280, "hidden_size": 3584, "hidden_act": "quick_gelu",
               "mlp_ratio": 4, "num_heads": 16, "patch_size": 14})";
  }
  if (version == v2_5) {
    return R"({"depth": 32, "hidden_size": 3584, "hidden_act": "silu", "intermediate_size": 3420,
               "num_heads": 16, "patch_size": 14, "window_size": 112, "out_hidden_size": 3584,
               "fullatt_block_indexes": [7, 15, 23, 31], "tokens_per_second": 4})";
  }
  return R"({"depth": 27, "hidden_size": 1152, "hidden_act": "gelu_pytorch_tanh",
             "intermediate_size": 4304, "num_heads": 16, "patch_size": 16, "out_hidden_size": 3584,
             "num_position_embeddings": 2304, "deepstack_visual_indexes": [8, 16, 24]})";
}

// Half of a head turns with a patch's row, and half with its column.
RopeSpec axial_rope(const Config& config, int width) {
  const int size = cache_for_heads(config, "num_heads", width).head_dim / 2;
  if (size % 2 != 0) config.refuse("num_heads", "a head's size must be a multiple of 4");
  const std::optional<Config> own = config.find<Config>("rope_parameters");
  const auto base = static_cast<float>(own ? own->positive("rope_theta", 1e4) : 1e4);
  RopeSpec rope;
  for (const uint8_t axis : {1, 2}) {
    for (int i = 0; i < size; i += 2) {
      rope.frequencies.push_back(1 /
                                 std::pow(base, static_cast<float>(i) / static_cast<float>(size)));
      rope.axes.push_back(axis);
    }
  }
  return rope;
}

class QwenTower : public Tower {
 public:
  QwenTower(const QwenShape& shape, const Weights& weights)
      : Tower(shape.config, weights, "{}"),
        shape_(shape),
        width_(config().bounded(shape.version == v2 ? "embed_dim" : "hidden_size", kMaxWidth)) {}

  Program build(const op::Input::Pixels& pixels) {
    const Scope root = *this / "model.visual";
    Value x = embed_patches(root / "patch_embed.proj", width_,
                            {shape_.frames, shape_.patch, shape_.patch}, pixels, shape_.is_third());
    if (shape_.is_third()) x += positions(root / "pos_embed");

    const RopeId rope = add_rope(program(), axial_rope(config(), width_));
    const std::vector<Scope> deep_mergers =
        (root / "deepstack_merger_list").numbered(static_cast<int>(shape_.deep_layers.size()));
    std::vector<Value> deep;
    for (const Scope& layer : (root / "blocks").numbered(config().bounded("depth", kMaxLayers))) {
      const Value qkv =
          linear(norm(layer / "norm1", x), {widening(layer / "attn.qkv", x, 3 * width_, true)});
      const Value mixed = attend_both_ways(qkv, "num_heads", rope, has_windows(layer.index()));
      x += narrowing(layer / "attn.proj", mixed, width_, true);
      x += mlp(layer / "mlp", norm(layer / "norm2", x));
      const auto found = std::ranges::find(shape_.deep_layers, layer.index());
      if (found == shape_.deep_layers.end()) continue;
      const Scope& merger = deep_mergers[found - shape_.deep_layers.begin()];
      deep.push_back(project(merger, norm(merger / "norm", merged(x))));
    }
    const Scope merger = root / "merger";
    x = project(merger, merged(norm(merger / (shape_.is_third() ? "norm" : "ln_q"), x)));
    for (const Value part : deep) x = join(x, part);
    return features(x);
  }

 private:
  Value positions(const Scope& scope) {
    const int rows = config().bounded("num_position_embeddings", 1 << 20);
    const auto side = static_cast<int>(std::sqrt(rows));
    if (side * side != rows) config().refuse("num_position_embeddings", "it must be a square");
    return embed_grid(program(), scope.embedding(rows, width_), side);
  }

  bool has_windows(int layer) const {
    return shape_.window > 0 &&
           std::ranges::count(*config().find<std::vector<int>>("fullatt_block_indexes"), layer) ==
               0;
  }

  Value norm(const Scope& scope, Value x) const {
    return normalize(x, shape_.version == v2_5 ? scope.norm(x.width(), kEpsilon)
                                               : scope.layer_norm(x.width(), kEpsilon));
  }

  Value mlp(const Scope& scope, Value x) const {
    if (shape_.version == v2) {
      const auto inner = static_cast<int>(width_ * std::min(config().positive("mlp_ratio"), 64.0));
      return narrowing(scope / "fc2", activated(scope / "fc1", x, inner, "hidden_act"), width_,
                       true);
    }
    const int inner = config().bounded("intermediate_size", 1 << 20);
    if (shape_.is_third()) {
      x = activated(scope / "linear_fc1", x, inner, "hidden_act");
      return narrowing(scope / "linear_fc2", x, width_, true);
    }
    x = gated_linear(x, activation("hidden_act"), widening(scope / "gate_proj", x, inner, true),
                     widening(scope / "up_proj", x, inner, true));
    return narrowing(scope / "down_proj", x, width_, true);
  }

  Value merged(Value x) const { return merge(x, shape_.block * shape_.block); }

  Value project(const Scope& merger, Value x) const {
    const bool is_third = shape_.is_third();
    const int outputs =
        config().bounded(shape_.version == v2 ? "hidden_size" : "out_hidden_size", kMaxWidth);
    x = linear(x, {widening(merger / (is_third ? "linear_fc1" : "mlp.0"), x, x.width(), true)},
               {Activation::Kind::gelu});
    return narrowing(merger / (is_third ? "linear_fc2" : "mlp.2"), x, outputs, true);
  }

  const QwenShape& shape_;
  int width_;
};

}  // namespace

QwenShape::QwenShape(const Config& whole, Version version)
    : version(version),
      config(whole.find<Config>("vision_config")->with_defaults(defaults_of(version))),
      patch(config.bounded("patch_size", 256)),
      block(config.bounded("spatial_merge_size", 16, 2)),
      frames(config.bounded("temporal_patch_size", 16, 2)) {
  config.require("in_channels", 3, "only three colours are supported");
  if (block < 2) config.refuse("spatial_merge_size", "it must be at least 2");
  if (version == v2_5) {
    window = config.count("window_size") / unit();
    if (window == 0) config.refuse("window_size", "it must hold a merged patch");
  }
  if (version != v3) return;
  deep_layers = *config.find<std::vector<int>>("deepstack_visual_indexes");
  std::erase_if(deep_layers,
                [&](int layer) { return layer < 0 || layer >= config.count("depth"); });
}

Program build_qwen_tower(const QwenShape& shape, const Weights& weights,
                         const op::Input::Pixels& pixels) {
  return QwenTower(shape, weights).build(pixels);
}

}  // namespace quire::models
