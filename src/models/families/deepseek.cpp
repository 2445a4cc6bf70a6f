// DeepSeek V2 and V3: latent attention, and experts in groups beside shared ones.

#include <string>

#include "models/experts.h"
#include "models/head.h"

namespace quire::models {
namespace {

constexpr float kLatentEpsilon = 1e-6F;
constexpr DecoderStyle kStyle{.rope_size_key = "qk_rope_head_dim"};
constexpr std::string_view kThirdDefaults = R"({
  "max_position_embeddings": 4096, "q_lora_rank": 1536, "n_group": 8, "topk_group": 4,
  "n_shared_experts": 1, "first_k_dense_replace": 3, "routed_scaling_factor": 2.5})";

Value queries(const Decoder& d, const Scope& scope, Value x, const std::vector<int>& order) {
  const auto width = static_cast<int>(order.size());
  if (!d.config().has("q_lora_rank")) {
    return linear(x, {widening(scope / "q_proj", x, width).picked(order)});
  }
  const int rank = d.config().bounded("q_lora_rank", kMaxWidth);
  x = linear(x, {widening(scope / "q_a_proj", x, rank, d.config().flag("attention_bias"))});
  x = normalize(x, (scope / "q_a_layernorm").norm(rank, kLatentEpsilon));
  return linear(x, {widening(scope / "q_b_proj", x, width).picked(order)});
}

// Keys and values are projections of one latent, which is all that is cached, beside a rotary key
// that the heads share. So the key projection moves to the queries, and that of the values to the
// results.
Value latent_attention(const Decoder& d, const Scope& scope, Value x) {
  const Config& config = d.config();
  const int rotary = config.bounded("qk_rope_head_dim", kMaxHeadSize);
  const int key_dim = config.bounded("qk_nope_head_dim", kMaxHeadSize);
  const int value_dim = config.bounded("v_head_dim", kMaxHeadSize);
  const int rank = config.bounded("kv_lora_rank", kMaxHeadSize);
  const bool bias = config.flag("attention_bias");

  // The checkpoint has the rotary part of a head last, and the attention op has it first.
  const auto rotary_first = [&](int rest) {
    std::vector<int> order =
        config.flag("rope_interleave", true) ? neighbours_to_halves(rotary) : counting(0, rotary);
    for (int& index : order) index += rest;
    for (int i = 0; i < rest; ++i) order.push_back(i);
    return order;
  };
  const WeightSpec up = (scope / "kv_b_proj").table(d.heads() * (key_dim + value_dim), rank);
  std::vector<WeightSpec> to_latent;
  std::vector<WeightSpec> to_values;
  for (int head = 0; head < d.heads(); ++head) {
    to_latent.push_back(up.slice(head * (key_dim + value_dim), key_dim).transposed());
    to_values.push_back(up.slice(head * (key_dim + value_dim) + key_dim, value_dim));
  }

  const Dense down = widening(scope / "kv_a_proj_with_mqa", x, rank + rotary, bias);
  const Value latent = linear(x, {down.picked(rotary_first(rank))});
  const Value q =
      queries(d, scope, x, in_each_head(d.heads(), key_dim + rotary, rotary_first(key_dim)));
  const Value mixed = attend(
      head_linear(q, to_latent, rotary),
      {.heads = d.heads(),
       .cache = add_cache(scope.program(), {.heads = 1, .head_dim = rotary + rank, .latent = rank}),
       .key_norm = (scope / "kv_a_layernorm").norm(rank, kLatentEpsilon),
       .rope = add_rope(scope.program(), d.rope(rotary)),
       .scale = inverse_root(key_dim + rotary) * static_cast<float>(yarn_score_factor(config)),
       .latent = latent.id});
  return d.project_back(scope / "o_proj", head_linear(mixed, to_values, 0), bias);
}

Routing routing(const Config& config, const Scope& router, ExpertSizes sizes, bool is_third) {
  config.require<std::string>("scoring_func", is_third ? "sigmoid" : "softmax",
                              "this architecture scores its experts otherwise");
  Routing result{.scale = static_cast<float>(config.positive("routed_scaling_factor", 1))};
  if (is_third) {
    config.require<std::string>("topk_method", "noaux_tc", "only noaux_tc is supported");
    result.sigmoid = true;
    result.renormalizes = config.flag("norm_topk_prob", true);
    result.choice_bias = (router / "e_score_correction_bias").vector(sizes.count);
    result.group_votes = 2;
  } else {
    config.require("norm_topk_prob", false, "only false is supported in this architecture");
    if (config.find<std::string>("topk_method").value_or("greedy") == "greedy") return result;
    config.require<std::string>("topk_method", "group_limited_greedy", "it is not supported");
  }
  result.groups = config.count("n_group");
  result.chosen_groups = config.bounded("topk_group", result.groups);
  const int group_size = sizes.count / result.groups;
  if (sizes.count % result.groups != 0 || group_size < result.group_votes ||
      group_size * result.chosen_groups < sizes.chosen) {
    config.refuse("n_group", "the experts must form equal groups, with enough in those chosen");
  }
  return result;
}

Value add_layer(const Decoder& d, const Scope& layer, Value x, bool is_third) {
  const Config& config = d.config();
  const bool bias = !is_third && config.flag("mlp_bias");
  x += latent_attention(d, layer / "self_attn", d.rms_norm(layer / "input_layernorm", x));
  const Scope mlp = layer / "mlp";
  const Value h = d.rms_norm(layer / "post_attention_layernorm", x);
  if (layer.index() < config.find<int>("first_k_dense_replace").value_or(0))
    return x + d.gated_mlp(mlp, h, {.bias = bias});

  const ExpertSizes sizes = read_expert_sizes(config, {"n_routed_experts"});
  x += mixture(d, mlp, h, sizes, routing(config, mlp / "gate", sizes, is_third));
  if (config.find<int>("n_shared_experts").value_or(0) == 0) return x;
  const int size = config.bounded("n_shared_experts", 64) * sizes.size;
  return x + d.gated_mlp(mlp / "shared_experts", h, {.bias = bias, .size = size});
}

Model build(const Blueprint& blueprint, std::string_view defaults, bool is_third) {
  Decoder d(blueprint, defaults, kStyle);
  d.config().require("moe_layer_freq", 1, "only 1 is supported");
  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) x = add_layer(d, layer, x, is_third);
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace

Model deepseek_v2(const Blueprint& blueprint) {
  return build(blueprint, R"({"max_position_embeddings": 2048, "q_lora_rank": 1536,
                              "n_shared_experts": 2})",
               false);
}

Model deepseek_v3(const Blueprint& blueprint) { return build(blueprint, kThirdDefaults, true); }

// It is stored as one more layer, with copies of the model's embeddings and head.
Model deepseek_mtp(const Blueprint& blueprint) {
  Head d(blueprint, kThirdDefaults, kStyle);
  d.config().require("num_nextn_predict_layers", 1, "speculation needs one such layer");
  const Scope layer = (d / "model.layers").numbered(d.layer_count() + 1).back();
  const Value features = d.final_state();
  const Value token = d.rms_norm(layer / "enorm", d.next_token());
  const Value x = narrowing(layer / "eh_proj", join(token, d.rms_norm(layer / "hnorm", features)),
                            d.hidden_size());
  return d.predict(features, layer / "shared_head.norm", add_layer(d, layer, x, true));
}

}  // namespace quire::models
