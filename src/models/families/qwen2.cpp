// Qwen2 and Qwen2.5: Llama with biases on the queries, keys and values.

#include "models/decoder.h"

namespace quire::models {

Model qwen2(const Blueprint& blueprint) {
  Decoder d(blueprint, R"({"max_position_embeddings": 32768, "sliding_window": 4096})");
  d.assume_qwen_windows();
  const AttentionOptions attention{.qkv_bias = true};

  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x += d.self_attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x), attention);
    x += d.gated_mlp(layer / "mlp", d.rms_norm(layer / "post_attention_layernorm", x));
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace quire::models
