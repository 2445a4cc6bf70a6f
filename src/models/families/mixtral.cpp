// Mixtral: Mistral with a mixture of experts in each layer.

#include "models/experts.h"

namespace quire::models {

Model mixtral(const Blueprint& blueprint) {
  Decoder d(blueprint, R"({"max_position_embeddings": 131072, "num_key_value_heads": 8,
                           "rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_local_experts": 8,
                           "num_experts_per_tok": 2})");
  d.assume_type(Decoder::LayerType::sliding, [](int) { return true; });
  const ExpertSizes sizes =
      read_expert_sizes(d.config(), {.count = "num_local_experts", .size = "intermediate_size"});
  // The name in a checkpoint that stacks its experts.
  const char* block =
      d.weights().has("model.layers.0.mlp.gate.weight") ? "mlp" : "block_sparse_moe";

  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x += d.self_attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x), {});
    x += mixture(d, layer / block, d.rms_norm(layer / "post_attention_layernorm", x), sizes,
                 {.renormalizes = true}, {"w1", "w3", "w2"});
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace quire::models
