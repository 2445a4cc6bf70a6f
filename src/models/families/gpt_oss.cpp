// gpt-oss: attention sinks, a short window in every other layer, and experts with biases and a
// clamped gate.

#include "models/experts.h"

namespace quire::models {
namespace {

Value experts(const Decoder& d, const Scope& scope, Value x) {
  const Config& config = d.config();
  const auto [count, chosen, size] =
      read_expert_sizes(config, {.count = "num_local_experts", .size = "intermediate_size"});
  // All experts' layers are stacked, and stored with their inputs first.
  const auto layer = [&, count = count](const std::string& name, int index, int outputs,
                                        int inputs) {
    const std::string stored = (scope / "experts" / name).name();
    const WeightSpec weight{stored, WeightSpec::Role::matrix, inputs, outputs};
    const WeightSpec bias{stored + "_bias", WeightSpec::Role::bias, 1, outputs};
    return Dense{weight.one_of(count, index).transposed(), bias.one_of(count, index)};
  };

  Program& program = scope.program();
  op::Mixture op{.router = declare(program, (scope / "router").dense(count, x.width(), true)),
                 .routing = {.chosen = chosen, .renormalizes = true},
                 .activation = {Activation::Kind::clamped_silu,
                                static_cast<float>(config.positive("swiglu_alpha", 1.702)),
                                static_cast<float>(config.positive("swiglu_limit", 7))}};
  for (int i = 0; i < count; ++i) {
    const Dense both =
        layer("gate_up_proj", i, 2 * size, x.width());  // Gates and values alternate.
    op.experts.push_back({declare(program, both.slice(0, size, 2)),
                          declare(program, both.slice(1, size, 2)),
                          declare(program, layer("down_proj", i, x.width(), size))});
  }
  return mix(x, std::move(op));
}

}  // namespace

Model gpt_oss(const Blueprint& blueprint) {
  Decoder d(blueprint, R"({"max_position_embeddings": 131072, "head_dim": 64, "sliding_window": 128,
    "rms_norm_eps": 1e-5, "rope_theta": 150000, "rope_scaling": {"rope_type": "yarn", "factor": 32,
    "truncate": false, "original_max_position_embeddings": 4096}})");
  d.assume_type(Decoder::LayerType::sliding, [](int layer) { return layer % 2 == 0; });
  const bool bias = d.config().flag("attention_bias", true);
  const AttentionOptions attention{.qkv_bias = bias, .output_bias = bias, .sinks = true};

  Value x = d.embed(d / "model.embed_tokens");
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x += d.self_attention(layer / "self_attn", d.rms_norm(layer / "input_layernorm", x), attention);
    x += experts(d, layer / "mlp", d.rms_norm(layer / "post_attention_layernorm", x));
  }
  return d.language_head(d / "lm_head", d / "model.norm", x);
}

}  // namespace quire::models
