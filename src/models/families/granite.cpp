// Granite: Llama with four constant factors.

#include "models/decoder.h"

namespace quire::models {

Model granite(const Blueprint& blueprint) {
  const Config& config = blueprint.config;
  const auto factor = [&](const char* key) { return static_cast<float>(config.positive(key, 1)); };
  Decoder d(blueprint, R"({"max_position_embeddings": 2048})",
            {.branch_scale = factor("residual_multiplier")});
  const bool bias = config.flag("attention_bias");
  const AttentionOptions attention{
      .qkv_bias = bias, .output_bias = bias, .scale = factor("attention_multiplier")};
  const MlpOptions mlp{.bias = config.flag("mlp_bias")};

  Value x = d.embed(d / "model.embed_tokens", factor("embedding_multiplier"));
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x += d.self_attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x), attention);
    x += d.gated_mlp(layer / "mlp", d.rms_norm(layer / "post_attention_layernorm", x), mlp);
  }
  return d.language_head(d / "lm_head", d / "model.norm", x,
                         Activation::times(1 / factor("logits_scaling")));
}

}  // namespace quire::models
