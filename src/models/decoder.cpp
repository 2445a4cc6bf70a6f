#include "models/decoder.h"

#include <fmt/core.h>

#include "models/vision/vision.h"

namespace quire::models {
namespace {

using LayerType = Decoder::LayerType;

std::vector<LayerType> read_layer_types(const Config& config, bool has_linear_attention) {
  constexpr std::string_view kKey = "layer_types";
  std::vector<LayerType> types(config.bounded("num_hidden_layers", kMaxLayers), LayerType::full);
  if (!config.has(kKey)) return types;
  const std::vector<std::string> names = *config.find<std::vector<std::string>>(kKey);
  if (names.size() < types.size()) config.refuse(kKey, "num_hidden_layers calls for more");
  for (size_t i = 0; i < types.size(); ++i) {
    if (names[i] == "sliding_attention") {
      if (!config.has("sliding_window")) config.refuse(kKey, "there is no sliding_window");
      types[i] = LayerType::sliding;
    } else if (names[i] == "linear_attention" && has_linear_attention) {
      types[i] = LayerType::linear;
    } else if (names[i] != "full_attention") {
      config.refuse(kKey, fmt::format("{} layers are not supported in this family", names[i]));
    }
  }
  return types;
}

}  // namespace

Decoder::Decoder(const Blueprint& blueprint, std::string_view defaults, DecoderStyle style)
    : Network(blueprint, defaults),
      style_(style),
      hidden_size_(config().bounded("hidden_size", kMaxWidth)),
      heads_(config().bounded("num_attention_heads", kMaxHeads)),
      epsilon_(static_cast<float>(config().positive("rms_norm_eps", 1e-6))),
      types_(read_layer_types(config(), style.has_linear_attention)) {
  if (config().has("dual_chunk_attention_config")) {
    config().refuse("dual_chunk_attention_config", "dual chunk attention is not supported");
  }
  require_causal();
  const int rotated = config().bounded(style.rope_size_key, kMaxHeadSize, hidden_size_ / heads_);
  if (rotated % 2 != 0) config().refuse(style.rope_size_key, "rotary positions need an even size");
  const Rope usual = read_rope(config(), {rotated, style.partial_rope, false, purpose().context});
  set_context(usual.context, usual.usual_context);
}

float Decoder::cap(std::string_view key) const {
  return config().has(key) ? static_cast<float>(config().positive(key)) : 0;
}

void Decoder::assume_type(LayerType type, const std::function<bool(int)>& applies_to) {
  if (config().has("layer_types")) return;
  if (type == LayerType::sliding && !config().has("sliding_window")) return;
  for (int i = 0; i < layer_count(); ++i) {
    if (applies_to(i)) types_[i] = type;
  }
}

void Decoder::assume_qwen_windows() {
  if (!config().flag("use_sliding_window")) return;
  const int first = config().find<int>("max_window_layers").value_or(28);
  assume_type(LayerType::sliding, [&](int layer) { return layer >= first; });
}

Norm Decoder::norm(const Scope& scope, int width) const {
  return scope.norm(width, epsilon_, style_.norm_offset);
}

CacheSpec Decoder::cache_of(const Scope& layer) const {
  const bool slides = type_of(layer) == LayerType::sliding;
  const CacheSpec cache{config().count("num_key_value_heads", heads_),
                        config().bounded("head_dim", kMaxHeadSize, hidden_size_ / heads_),
                        slides ? config().count("sliding_window") : 0};
  if (heads_ % cache.heads != 0) {
    config().refuse("num_key_value_heads", "it must divide num_attention_heads");
  }
  return cache;
}

RopeSpec Decoder::rope(int head_dim, bool local) const {
  RopeSpec spec =
      read_rope(config(), {head_dim, style_.partial_rope, local, purpose().context}).spec;
  if (vision() != nullptr)
    spec.axes = vision()->rope_axes(static_cast<int>(spec.frequencies.size()));
  return spec;
}

op::Attention Decoder::attention_op(const Scope& scope, const AttentionOptions& options) const {
  const CacheSpec cache = cache_of(scope);
  const bool local = options.local_rope && cache.window > 0;
  op::Attention attention{.heads = heads_,
                          .cache = add_cache(scope.program(), cache),
                          .rope = add_rope(scope.program(), rope(cache.head_dim, local)),
                          .scale = options.scale.value_or(inverse_root(cache.head_dim)),
                          .cap = options.cap};
  if (options.qk_norm) {
    attention.query_norm = norm(scope / "q_norm", cache.head_dim);
    attention.key_norm = norm(scope / "k_norm", cache.head_dim);
  }
  if (options.sinks) attention.sinks = (scope / "sinks").vector(heads_);
  return attention;
}

std::vector<Dense> Decoder::qkv_layers(const Scope& scope, Value x, const op::Attention& attention,
                                       const AttentionOptions& options) const {
  const CacheSpec& cache = scope.program()[attention.cache];
  const auto layer = [&](std::string_view name, int heads) {
    return widening(scope / name, x, heads * cache.head_dim, options.qkv_bias);
  };
  if (options.fused) return {layer("qkv_proj", heads_ + 2 * cache.heads)};
  std::vector layers{layer("q_proj", heads_), layer("k_proj", cache.heads),
                     layer("v_proj", cache.heads)};
  if (options.rotates_neighbours) {
    const int rotated = 2 * static_cast<int>(scope.program()[*attention.rope].frequencies.size());
    std::vector<int> order = neighbours_to_halves(rotated);
    for (int i = rotated; i < cache.head_dim; ++i) order.push_back(i);
    layers[0] = layers[0].picked(in_each_head(heads_, cache.head_dim, order));
    layers[1] = layers[1].picked(in_each_head(cache.heads, cache.head_dim, order));
  }
  return layers;
}

Value Decoder::self_attention(const Scope& scope, Value x, const AttentionOptions& options) const {
  const op::Attention attention = attention_op(scope, options);
  const Value mixed = attend(linear(x, qkv_layers(scope, x, attention, options)), attention);
  return project_back(scope / "o_proj", mixed, options.output_bias);
}

Value Decoder::mlp_hidden(const Scope& scope, Value x, MlpOptions options) const {
  const int size = options.size > 0 ? options.size : config().bounded("intermediate_size", 1 << 20);
  if (options.fused) {
    const Dense both = widening(scope / "gate_up_proj", x, 2 * size, options.bias);
    return gated_linear(x, mlp_activation(), both.slice(0, size), both.slice(size, size));
  }
  return gated_linear(x, mlp_activation(), widening(scope / "gate_proj", x, size, options.bias),
                      widening(scope / "up_proj", x, size, options.bias));
}

Value Decoder::gated_mlp(const Scope& scope, Value x, MlpOptions options) const {
  return project_back(scope / "down_proj", mlp_hidden(scope, x, options), options.bias);
}

Value Decoder::project_back(const Scope& scope, Value x, bool bias) const {
  return narrowing(scope, x, hidden_size_, bias, Activation::times(style_.branch_scale));
}

Model Decoder::language_head(const Scope& scope, const Scope& norm, Value x, Activation on_logits) {
  return head(scope, rms_norm(norm, narrow(x)), on_logits);
}

std::vector<int> in_each_head(int heads, int stride, const std::vector<int>& order) {
  std::vector<int> outputs;
  outputs.reserve(heads * order.size());
  for (int head = 0; head < heads; ++head) {
    for (const int output : order) outputs.push_back(head * stride + output);
  }
  return outputs;
}

}  // namespace quire::models
