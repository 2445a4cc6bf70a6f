// GLM-4: Llama that rotates neighbours in half of each head. GLM-4-0414 also has a norm after each
// block.

#include "models/decoder.h"

namespace quire::models {
namespace {

Model build(const Blueprint& blueprint, bool has_norms_after) {
  Decoder d(blueprint, R"({"max_position_embeddings": 131072, "num_key_value_heads": 2,
                           "head_dim": 128, "rms_norm_eps": 1.5625e-7,
                           "partial_rotary_factor": 0.5})",
            {.partial_rope = true});
  const AttentionOptions attention{.qkv_bias = d.config().flag("attention_bias", true),
                                   .rotates_neighbours = true};
  const auto after = [&](const Scope& norm, Value branch) {
    return has_norms_after ? d.rms_norm(norm, branch) : branch;
  };

  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    Value h = d.rms_norm(layer / "input_layernorm", x);
    x += after(layer / "post_self_attn_layernorm",
               d.self_attention(layer / "self_attn", h, attention));
    h = d.rms_norm(layer / "post_attention_layernorm", x);
    x += after(layer / "post_mlp_layernorm", d.gated_mlp(layer / "mlp", h, {.fused = true}));
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace

Model glm(const Blueprint& blueprint) { return build(blueprint, false); }
Model glm4(const Blueprint& blueprint) { return build(blueprint, true); }

}  // namespace quire::models
