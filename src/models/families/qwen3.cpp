// Qwen3: Llama with a norm on each head's query and key.

#include "models/decoder.h"

namespace quire::models {

Model qwen3(const Blueprint& blueprint) {
  Decoder d(blueprint, R"({"max_position_embeddings": 32768, "head_dim": 128,
                           "sliding_window": 4096})");
  d.assume_qwen_windows();
  const bool bias = d.config().flag("attention_bias");
  const AttentionOptions attention{.qkv_bias = bias, .output_bias = bias, .qk_norm = true};

  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x += d.self_attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x), attention);
    x += d.gated_mlp(layer / "mlp", d.rms_norm(layer / "post_attention_layernorm", x));
    x = d.add_deep_features(layer, x);
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace quire::models
