// Qwen3-Next and Qwen3.5: Gated DeltaNet in most layers, and gated attention in the rest.

#include "models/experts.h"
#include "models/head.h"

namespace quire::models {
namespace {

constexpr std::string_view kDefaults = R"({"max_position_embeddings": 32768, "head_dim": 256,
                                           "partial_rotary_factor": 0.25, "norm_topk_prob": true})";
constexpr DecoderStyle kStyle{.norm_offset = 1, .partial_rope = true, .has_linear_attention = true};

Value gated_attention(const Decoder& d, const Scope& scope, Value x) {
  const bool bias = d.config().flag("attention_bias");
  const CacheSpec cache = d.cache_of(scope);
  const int size = cache.head_dim;
  // Each head's query is followed by its gate.
  const Dense both = widening(scope / "q_proj", x, 2 * d.heads() * size, bias);
  const auto half = [&](int first) {
    return both.picked(in_each_head(d.heads(), 2 * size, counting(first, size)));
  };
  const Value gates = linear(x, {half(size)});
  const Value qkv = linear(x, {half(0), widening(scope / "k_proj", x, cache.heads * size, bias),
                               widening(scope / "v_proj", x, cache.heads * size, bias)});
  const Value mixed = attend(qkv, d.attention_op(scope, {.qk_norm = true}));
  return d.project_back(scope / "o_proj", gate(gates, kSigmoid, mixed), bias);
}

struct DeltaLayers {
  std::vector<Dense> scanned;  // q, k, v, b and a.
  Dense gate;
};

// Qwen3-Next stores all that belongs to a key head together.
DeltaLayers layers_by_key_head(const Scope& scope, Value x, const op::Scan& op) {
  const int group = op.heads / op.key_heads;
  const int values = group * op.value_dim;
  const auto part = [&](const Dense& whole, int first, int count) {
    const int stride = whole.weight.rows / op.key_heads;
    return whole.picked(in_each_head(op.key_heads, stride, counting(first, count)));
  };
  const Dense qkvz = widening(scope / "in_proj_qkvz", x, 2 * op.key_heads * (op.key_dim + values));
  const Dense ba = widening(scope / "in_proj_ba", x, 2 * op.heads);
  return {{part(qkvz, 0, op.key_dim), part(qkvz, op.key_dim, op.key_dim),
           part(qkvz, 2 * op.key_dim, values), part(ba, 0, group), part(ba, group, group)},
          part(qkvz, 2 * op.key_dim + values, values)};
}

DeltaLayers separate_layers(const Scope& scope, Value x, const op::Scan& op) {
  return {{widening(scope / "in_proj_qkv", x, op.qkv_width()),
           widening(scope / "in_proj_b", x, op.heads), widening(scope / "in_proj_a", x, op.heads)},
          widening(scope / "in_proj_z", x, op.heads * op.value_dim)};
}

using Storage = DeltaLayers(const Scope&, Value, const op::Scan&);

Value delta_net(const Decoder& d, const Scope& scope, Value x, Storage* storage) {
  const Config& config = d.config();
  op::Scan op = scan_op(config, scope, op::Scan::Rule::delta,
                        {"linear_num_value_heads", "linear_num_key_heads", "linear_key_head_dim",
                         "linear_value_head_dim"});
  const int taps = config.bounded("linear_conv_kernel_dim", op::Convolve::kMaxTaps);

  const DeltaLayers layers = storage(scope, x, op);
  const Value gates = linear(x, {layers.gate});
  const Value scanned = linear(x, layers.scanned);
  op.gates = scanned.id;
  const Value y =
      scan(convolve(scanned, (scope / "conv1d").convolution(op.qkv_width(), taps, false)), op);
  const Value normed = normalize(y, (scope / "norm").norm(op.value_dim, d.epsilon()), op.heads);
  return d.project_back(scope / "out_proj", gate(gates, kSilu, normed));
}

Value add_mlp(const Decoder& d, const Scope& layer, Value x, bool has_experts) {
  if (has_experts) return add_qwen_mlp(d, layer, x, true);
  return x + d.gated_mlp(layer / "mlp", d.rms_norm(layer / "post_attention_layernorm", x));
}

Model build(const Blueprint& blueprint, Storage* storage, bool has_experts) {
  Decoder d(blueprint, kDefaults, kStyle);
  d.config().require<std::string>("hidden_act", "silu", "this family supports only silu");
  d.config().require("attn_output_gate", true, "only true is supported");
  const int period = d.config().count("full_attention_interval", 4);
  d.assume_type(Decoder::LayerType::linear, [&](int layer) { return (layer + 1) % period != 0; });

  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    const Value h = d.rms_norm(layer / "input_layernorm", x);
    x += d.type_of(layer) == Decoder::LayerType::linear
             ? delta_net(d, layer / "linear_attn", h, storage)
             : gated_attention(d, layer / "self_attn", h);
    x = add_mlp(d, layer, x, has_experts);
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

Model build_mtp(const Blueprint& blueprint, bool has_experts) {
  Head d(blueprint, kDefaults, kStyle);
  d.config().require("mtp_num_hidden_layers", 1, "speculation needs one such layer");
  d.config().require("mtp_use_dedicated_embeddings", false, "only false is supported");
  const Value features = d.final_state();
  const Value token = d.rms_norm(d / "mtp.pre_fc_norm_embedding", d.next_token());
  Value x = narrowing(d / "mtp.fc", join(token, d.rms_norm(d / "mtp.pre_fc_norm_hidden", features)),
                      d.hidden_size());
  const Scope layer = d / "mtp.layers.0";
  x += gated_attention(d, layer / "self_attn", d.rms_norm(layer / "input_layernorm", x));
  return d.predict(features, d / "mtp.norm", add_mlp(d, layer, x, has_experts));
}

}  // namespace

Model qwen3_next(const Blueprint& blueprint) { return build(blueprint, layers_by_key_head, true); }
Model qwen3_5(const Blueprint& blueprint) { return build(blueprint, separate_layers, false); }
Model qwen3_5_moe(const Blueprint& blueprint) { return build(blueprint, separate_layers, true); }

Model qwen_mtp(const Blueprint& blueprint) { return build_mtp(blueprint, false); }

Model qwen_moe_mtp(const Blueprint& blueprint) { return build_mtp(blueprint, true); }

}  // namespace quire::models
