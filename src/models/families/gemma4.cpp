// Gemma 4, text only. Its global layers have larger heads than its sliding ones. The small models
// feed each layer an embedding of its own, and let their last layers read the caches of earlier
// ones. Others have a mixture of experts beside each MLP.

#include <cmath>
#include <map>
#include <string>

#include "models/experts.h"

namespace quire::models {
namespace {

constexpr std::string_view kDefaults = R"({
  "max_position_embeddings": 131072, "head_dim": 256, "global_head_dim": 512, "sliding_window": 512,
  "num_key_value_heads": 4, "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true,
  "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144, "rope_theta": 1e6,
  "rope_parameters": {"rope_type": "proportional", "partial_rotary_factor": 0.25}})";

class Gemma4 : public Decoder {
 public:
  explicit Gemma4(const Blueprint& blueprint)
      : Decoder(blueprint, kDefaults, {.activation_key = "hidden_activation"}),
        first_borrower_(layer_count() - config().find<int>("num_kv_shared_layers").value_or(0)) {
    config().require<std::string>("use_bidirectional_attention", "vision",
                                  "this family has only causal attention over text");
    assume_type(LayerType::sliding,
                [&](int layer) { return (layer + 1) % 6 != 0 && layer + 1 < layer_count(); });
  }

  // Side by side, for all layers.
  std::optional<Value> layer_inputs(const Scope& model, Value x) const {
    if (config().find<int>("hidden_size_per_layer_input").value_or(0) == 0) return std::nullopt;
    const int size = config().bounded("hidden_size_per_layer_input", kMaxHeadSize);
    const int rows = config().bounded("vocab_size_per_layer_input", 1 << 22);
    if (rows < vocab_size()) config().refuse("vocab_size_per_layer_input", "vocab_size is larger");
    const int width = layer_count() * size;
    const Value own =
        quire::embed(model.program(), (model / "embed_tokens_per_layer").embedding(rows, width),
                     op::Embed::By::token, std::sqrt(static_cast<float>(size)));
    const Value projected = linear(x, {widening(model / "per_layer_model_projection", x, width)},
                                   Activation::times(inverse_root(hidden_size())));
    const Value normed =
        normalize(projected, norm(model / "per_layer_projection_norm", size), layer_count());
    return activate(normed + own, Activation::times(inverse_root(2)));
  }

  Value attention(const Scope& scope, Value x) {
    const CacheSpec cache = own_cache(scope);
    const bool bias = config().flag("attention_bias");
    const auto layer = [&](std::string_view name, int count) {
      return widening(scope / name, x, count * cache.head_dim, bias);
    };
    op::Attention op{.heads = heads(),
                     .query_norm = norm(scope / "q_norm", cache.head_dim),
                     .rope = add_rope(scope.program(), rope(cache.head_dim, cache.window > 0)),
                     .scale = 1,
                     .stores = !borrows(scope)};
    std::vector layers{layer("q_proj", heads())};
    if (op.stores) {
      latest_[type_of(scope)] = add_cache(scope.program(), cache);
      op.key_norm = norm(scope / "k_norm", cache.head_dim);
      op.value_epsilon = epsilon();
      const bool keys_are_values = cache.window == 0 && config().flag("attention_k_eq_v");
      layers.push_back(layer("k_proj", cache.heads));
      layers.push_back(layer(keys_are_values ? "k_proj" : "v_proj", cache.heads));
    }
    const auto found = latest_.find(type_of(scope));
    if (found == latest_.end() || scope.program()[found->second] != cache) {
      config().refuse("num_kv_shared_layers", "no earlier layer has a cache for those to share");
    }
    op.cache = found->second;
    return project_back(scope / "o_proj", attend(linear(x, layers), op), bias);
  }

  Value feed_forward(const Scope& layer, Value x) const {
    const bool is_wide = borrows(layer) && config().flag("use_double_wide_mlp");
    const int size = config().bounded("intermediate_size", 1 << 19) * (is_wide ? 2 : 1);
    const Value dense =
        gated_mlp(layer / "mlp", rms_norm(layer / "pre_feedforward_layernorm", x), {.size = size});
    if (!config().flag("enable_moe_block")) return dense;
    const Value first = rms_norm(layer / "post_feedforward_layernorm_1", dense);
    return first + rms_norm(layer / "post_feedforward_layernorm_2", experts(layer, x));
  }

  Value layer_input(const Scope& layer, Value x, Value inputs) const {
    const int size = inputs.width() / layer_count();
    const Value gates = linear(x, {widening(layer / "per_layer_input_gate", x, size)});
    const Value gated = gate(gates, mlp_activation(), slice(inputs, layer.index() * size, size));
    return rms_norm(layer / "post_per_layer_input_norm",
                    project_back(layer / "per_layer_projection", gated));
  }

 private:
  bool borrows(const Scope& layer) const { return layer.index() >= first_borrower_; }

  // transformers 5 may save the sizes of the global layers one by one.
  CacheSpec own_cache(const Scope& layer) const {
    CacheSpec cache = cache_of(layer);
    if (const auto by_layer = config().find<Config>("per_layer_config")) {
      if (const auto own = by_layer->numbered(layer.index())) {
        own->allow_only({"head_dim", "num_key_value_heads"});
        cache.head_dim = own->bounded("head_dim", kMaxHeadSize, cache.head_dim);
        cache.heads = own->count("num_key_value_heads", cache.heads);
      }
    } else if (cache.window == 0) {
      cache.head_dim = config().bounded("global_head_dim", kMaxHeadSize);
      if (config().flag("attention_k_eq_v")) {
        cache.heads = config().count("num_global_key_value_heads", cache.heads);
      }
    }
    if (heads() % cache.heads != 0) {
      config().refuse("num_attention_heads", "each layer's key heads must divide it");
    }
    return cache;
  }

  Value experts(const Scope& layer, Value x) const {
    const ExpertSizes sizes = read_expert_sizes(config(), {"num_experts", "top_k_experts"});
    const Scope router = layer / "router";
    const Norm scale{(router / "scale").vector(x.width(), WeightSpec::Role::scale), epsilon()};
    const Value router_in =
        activate(normalize(x, scale), Activation::times(inverse_root(x.width())));
    const Dense logits = (router / "proj").dense(sizes.count, x.width(), false);
    const WeightId scales =
        (router / "per_expert_scale").vector(sizes.count, WeightSpec::Role::scale);
    return mix(rms_norm(layer / "pre_feedforward_layernorm_2", x),
               {.router_in = router_in.id,
                .router = declare(layer.program(), logits),
                .routing = {.chosen = sizes.chosen, .renormalizes = true, .expert_scales = scales},
                .experts = declare_experts(*this, layer / "experts", sizes),
                .activation = mlp_activation()});
  }

  int first_borrower_;
  std::map<LayerType, CacheId> latest_;
};

}  // namespace

Model gemma4(const Blueprint& blueprint) {
  Gemma4 d(blueprint);
  Value x = d.embed(d / "model.embed_tokens", std::sqrt(static_cast<float>(d.hidden_size())));
  const std::optional<Value> inputs = d.layer_inputs(d / "model", x);
  for (const Scope& layer : d.layers(d / "model.layers")) {
    const Value h = d.attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x));
    x += d.rms_norm(layer / "post_attention_layernorm", h);
    x += d.rms_norm(layer / "post_feedforward_layernorm", d.feed_forward(layer, x));
    if (inputs) x += d.layer_input(layer, x, *inputs);
    x = activate(x, Activation::times(d.constant(layer / "layer_scalar")));
  }
  return d.language_head(d / "lm_head", d / "model.norm", x,
                         Activation::capped_at(d.cap("final_logit_softcapping")));
}

// The 12B model, which has no embeddings for its layers.
Model gemma4_unified(const Blueprint& blueprint) {
  const Config config = blueprint.config.with_defaults(R"({
    "max_position_embeddings": 262144, "sliding_window": 1024, "hidden_size_per_layer_input": 0})");
  return gemma4(blueprint.with(config));
}

}  // namespace quire::models
