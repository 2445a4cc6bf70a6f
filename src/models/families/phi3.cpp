// Phi-3, Phi-3.5 and Phi-4: Llama with its projections stored together.

#include "models/decoder.h"

namespace quire::models {

Model phi3(const Blueprint& blueprint) {
  Decoder d(blueprint, R"({"max_position_embeddings": 4096, "rms_norm_eps": 1e-5})",
            {.partial_rope = true});
  d.assume_type(Decoder::LayerType::sliding, [](int) { return true; });
  const AttentionOptions attention{.fused = true};
  const MlpOptions mlp{.fused = true};

  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x += d.self_attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x), attention);
    x += d.gated_mlp(layer / "mlp", d.rms_norm(layer / "post_attention_layernorm", x), mlp);
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace quire::models
