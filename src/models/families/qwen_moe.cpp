// Qwen2-MoE, Qwen3-MoE and Qwen3-VL-MoE: the attention of their dense namesakes, with mixtures of
// experts. The first also has a shared expert.

#include "models/experts.h"

namespace quire::models {
namespace {

Model build(Decoder& d, const AttentionOptions& attention, bool has_shared_expert) {
  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x += d.self_attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x), attention);
    x = add_qwen_mlp(d, layer, x, has_shared_expert);
    x = d.add_deep_features(layer, x);
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace

Model qwen2_moe(const Blueprint& blueprint) {
  Decoder d(blueprint, R"({"max_position_embeddings": 32768, "sliding_window": 4096})");
  d.assume_type(Decoder::LayerType::sliding, [&](int layer) {
    return d.config().flag("use_sliding_window") && layer % 2 == 0 &&
           layer < d.config().find<int>("max_window_layers").value_or(28);
  });
  return build(d, {.qkv_bias = d.config().flag("qkv_bias", true)}, true);
}

Model qwen3_moe(const Blueprint& blueprint) {
  Decoder d(blueprint, R"({"max_position_embeddings": 32768, "sliding_window": 4096})");
  d.assume_type(Decoder::LayerType::sliding,
                [&](int) { return d.config().flag("use_sliding_window"); });
  const bool bias = d.config().flag("attention_bias");
  return build(d, {.qkv_bias = bias, .output_bias = bias, .qk_norm = true}, false);
}

Model qwen3_vl_moe(const Blueprint& blueprint) {
  Decoder d(blueprint, R"({"max_position_embeddings": 128000, "rope_theta": 500000,
                           "norm_topk_prob": true})");
  d.config().require("norm_topk_prob", true, "only true is supported");
  const bool bias = d.config().flag("attention_bias");
  return build(d, {.qkv_bias = bias, .output_bias = bias, .qk_norm = true}, false);
}

}  // namespace quire::models
