// Mistral and Ministral: Llama with a sliding window.

#include "models/decoder.h"

namespace quire::models {

Model mistral(const Blueprint& blueprint) {
  Decoder d(blueprint, R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
                           "sliding_window": 4096, "hidden_size": 4096, "num_hidden_layers": 32,
                           "intermediate_size": 14336, "num_attention_heads": 32})");
  d.assume_type(Decoder::LayerType::sliding, [](int) { return true; });

  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x += d.self_attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x), {});
    x += d.gated_mlp(layer / "mlp", d.rms_norm(layer / "post_attention_layernorm", x));
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace quire::models
