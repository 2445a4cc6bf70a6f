// Llama 1 to 3.3, and the many models that share its form, such as SmolLM2.

#include "models/decoder.h"

namespace quire::models {

Model llama(const Blueprint& blueprint) {
  Decoder d(blueprint, R"({"max_position_embeddings": 2048, "hidden_size": 4096,
                           "intermediate_size": 11008, "num_hidden_layers": 32,
                           "num_attention_heads": 32})");
  const bool bias = d.config().flag("attention_bias");
  const AttentionOptions attention{.qkv_bias = bias, .output_bias = bias};
  const MlpOptions mlp{.bias = d.config().flag("mlp_bias")};

  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x += d.self_attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x), attention);
    x += d.gated_mlp(layer / "mlp", d.rms_norm(layer / "post_attention_layernorm", x), mlp);
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace quire::models
