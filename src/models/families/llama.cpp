// Llama 1 to 3.3, and the many models that share its form, such as SmolLM2.

#include "models/decoder.h"

namespace quire::models {

Model llama(const Config& config, const Weights& weights) {
  Decoder d(config, weights, {.positions = 2048});
  const bool bias = config.flag("attention_bias");
  const bool mlp_bias = config.flag("mlp_bias");
  const AttentionOptions attention{.qkv_bias = bias, .output_bias = bias};

  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x += d.self_attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x), attention);
    x += d.gated_mlp(layer / "mlp", d.rms_norm(layer / "post_attention_layernorm", x), mlp_bias);
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace quire::models
