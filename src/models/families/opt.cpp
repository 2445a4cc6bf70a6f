// OPT: learned positions and layer norms. The 350M model has its norms after each block, and
// embeddings that are narrower than its layers.

#include "models/network.h"

namespace quire::models {
namespace {

constexpr float kEpsilon = 1e-5F;
constexpr int kUnusedPositions = 2;

Value attention(const Config& config, const Scope& scope, Value x, bool bias) {
  const int width = x.width();
  const CacheSpec cache = cache_for_heads(config, "num_attention_heads", width);
  const Value qkv = linear(
      x, {widening(scope / "q_proj", x, width, bias), widening(scope / "k_proj", x, width, bias),
          widening(scope / "v_proj", x, width, bias)});
  const Value mixed = attend(qkv, {.heads = cache.heads,
                                   .cache = add_cache(scope.program(), cache),
                                   .scale = inverse_root(cache.head_dim)});
  return narrowing(scope / "out_proj", mixed, width, bias);
}

}  // namespace

Model opt(const Blueprint& blueprint) {
  Network n(blueprint, R"({"max_position_embeddings": 2048, "activation_function": "relu",
                           "tie_word_embeddings": true})");
  const Config& config = n.config();
  n.require_causal();
  const int width = config.bounded("hidden_size", kMaxWidth);
  const int word_width = config.bounded("word_embed_proj_dim", kMaxWidth, width);
  const int inner = config.bounded("ffn_dim", 1 << 20);
  const bool bias = config.flag("enable_bias", true);
  const bool norms_first = config.flag("do_layer_norm_before", true);
  const auto norm_if = [&](bool wanted, const Scope& scope, Value x) {
    if (!wanted) return x;
    const bool is_affine = config.flag("layer_norm_elementwise_affine", true);
    return normalize(x, is_affine ? scope.layer_norm(width, kEpsilon)
                                  : Norm{.epsilon = kEpsilon, .centres = true});
  };

  const Scope decoder = n / "model.decoder";
  Value x = n.embed(decoder / "embed_tokens", word_width);
  if (word_width != width) x = narrowing(decoder / "project_in", x, width);
  const int positions = config.bounded("max_position_embeddings", 1 << 22) + kUnusedPositions;
  x += n.embed_positions(decoder / "embed_positions", width, positions, kUnusedPositions);
  const int layers = config.bounded("num_hidden_layers", kMaxLayers);
  for (const Scope& layer : (decoder / "layers").numbered(layers)) {
    Value h = norm_if(norms_first, layer / "self_attn_layer_norm", x);
    x += attention(config, layer / "self_attn", h, bias);
    x = norm_if(!norms_first, layer / "self_attn_layer_norm", x);
    h = norm_if(norms_first, layer / "final_layer_norm", x);
    h = linear(h, {widening(layer / "fc1", h, inner, bias)}, n.activation("activation_function"));
    x += narrowing(layer / "fc2", h, width, bias);
    x = norm_if(!norms_first, layer / "final_layer_norm", x);
  }
  const bool ends_in_norm = norms_first && !config.flag("_remove_final_layer_norm");
  x = norm_if(ends_in_norm, decoder / "final_layer_norm", n.narrow(x));
  if (word_width != width) x = narrowing(decoder / "project_out", x, word_width);
  return n.head(n / "lm_head", x);
}

}  // namespace quire::models
