// GPT-2: learned positions, layer norms, and matrices stored with their inputs first.

#include "models/network.h"

namespace quire::models {
namespace {

Value conv1d(const Scope& scope, Value x, int outputs, Activation activation = {}) {
  Dense layer = scope.dense(outputs, x.width(), true);
  std::swap(layer.weight.rows, layer.weight.columns);
  layer.weight = layer.weight.transposed();
  return linear(x, {layer}, activation);
}

Value attention(const Config& config, const Scope& scope, Value x) {
  const CacheSpec cache = cache_for_heads(config, "n_head", x.width());
  float scale = config.flag("scale_attn_weights", true) ? inverse_root(cache.head_dim) : 1;
  if (config.flag("scale_attn_by_inverse_layer_idx"))
    scale /= static_cast<float>(scope.index() + 1);
  const Value mixed =
      attend(conv1d(scope / "c_attn", x, 3 * x.width()),
             {.heads = cache.heads, .cache = add_cache(scope.program(), cache), .scale = scale});
  return conv1d(scope / "c_proj", mixed, x.width());
}

}  // namespace

Model gpt2(const Blueprint& blueprint) {
  Network n(blueprint, R"({"vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12,
                           "n_head": 12, "activation_function": "gelu_new",
                           "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true})");
  const Config& config = n.config();
  n.require_causal();
  const int width = config.bounded("n_embd", kMaxWidth);
  const int inner = config.bounded("n_inner", 4 * kMaxWidth, 4 * width);
  const auto epsilon = static_cast<float>(config.positive("layer_norm_epsilon"));
  const auto norm = [&](const Scope& scope, Value x) {
    return normalize(x, scope.layer_norm(width, epsilon));
  };

  Value x = n.embed(n / "transformer.wte", width);
  x += n.embed_positions(n / "transformer.wpe", width, config.bounded("n_positions", 1 << 22));
  for (const Scope& layer : (n / "transformer.h").numbered(config.bounded("n_layer", kMaxLayers))) {
    x += attention(config, layer / "attn", norm(layer / "ln_1", x));
    const Value hidden = conv1d(layer / "mlp.c_fc", norm(layer / "ln_2", x), inner,
                                n.activation("activation_function"));
    x += conv1d(layer / "mlp.c_proj", hidden, width);
  }
  return n.head(n / "lm_head", norm(n / "transformer.ln_f", n.narrow(x)));
}

}  // namespace quire::models
