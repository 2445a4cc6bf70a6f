// Gemma 2 and 3: a norm before and after each block, and sliding windows in most layers. Gemma 2
// caps its scores, and Gemma 3 has norms on queries and keys, and two ropes.

#include <cmath>

#include "models/decoder.h"

namespace quire::models {
namespace {

Model build(const Blueprint& blueprint, std::string_view defaults, bool is_third) {
  const Config shared = blueprint.config.with_defaults(R"({
    "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096,
    "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
    "tie_word_embeddings": true})");
  Decoder d(blueprint.with(shared), defaults,
            {.norm_offset = 1, .activation_key = "hidden_activation"});
  const Config& config = d.config();
  config.require("use_bidirectional_attention", false, "this family has only causal attention");
  // Its count of positions includes the scaling of the rope.
  if (is_third) d.set_context(config.count("max_position_embeddings"));
  const int period = is_third ? config.count("sliding_window_pattern", 6) : 2;
  d.assume_type(Decoder::LayerType::sliding, [&](int layer) { return (layer + 1) % period != 0; });

  const bool bias = config.flag("attention_bias");
  const AttentionOptions attention{.qkv_bias = bias,
                                   .output_bias = bias,
                                   .qk_norm = is_third,
                                   .local_rope = is_third,
                                   .scale = inverse_root(config.positive("query_pre_attn_scalar")),
                                   .cap = d.cap("attn_logit_softcapping")};

  Value x = d.embed(d / "model.embed_tokens", std::sqrt(static_cast<float>(d.hidden_size())));
  for (const Scope& layer : d.layers(d / "model.layers")) {
    Value h = d.rms_norm(layer / "input_layernorm", x);
    h = d.self_attention(layer / "self_attn", h, attention);
    x += d.rms_norm(layer / "post_attention_layernorm", h);
    h = d.gated_mlp(layer / "mlp", d.rms_norm(layer / "pre_feedforward_layernorm", x));
    x += d.rms_norm(layer / "post_feedforward_layernorm", h);
  }
  return d.language_head(d / "lm_head", d / "model.norm", x,
                         Activation::capped_at(d.cap("final_logit_softcapping")));
}

}  // namespace

Model gemma2(const Blueprint& blueprint) {
  return build(blueprint, R"({"vocab_size": 256000, "max_position_embeddings": 8192,
                              "attn_logit_softcapping": 50, "final_logit_softcapping": 30})",
               false);
}

Model gemma3(const Blueprint& blueprint) {
  return build(blueprint,
               R"({"vocab_size": 262208, "max_position_embeddings": 131072, "rope_theta": 1e6})",
               true);
}

}  // namespace quire::models
