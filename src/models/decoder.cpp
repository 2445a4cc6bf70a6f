#include "models/decoder.h"

#include <cmath>
#include <utility>

#include <fmt/core.h>

namespace quire::models {
namespace {

using Shard = WeightSpec::Shard;

// The limits lie far beyond any real model, and keep the products of sizes within an int.
int bounded(const Config& config, std::string_view key, int limit,
            std::optional<int> fallback = {}) {
  const int value = config.count(key, fallback);
  if (value > limit) config.refuse(key, fmt::format("Quire supports at most {}", limit));
  return value;
}

CacheSpec read_heads(const Config& config, int heads, int usual_head_dim) {
  const CacheSpec cache{config.count("num_key_value_heads", heads),
                        bounded(config, "head_dim", 4096, usual_head_dim)};
  if (heads % cache.heads != 0) {
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  }
  if (cache.head_dim % 2 != 0) config.refuse("head_dim", "rotary positions need an even head size");
  return cache;
}

void refuse_other_attention(const Config& config, int layers) {
  if (const auto types = config.find<std::vector<std::string>>("layer_types")) {
    for (const std::string& type : *types) {
      if (type != "full_attention") {
        config.refuse("layer_types", fmt::format("{} layers are not supported", type));
      }
    }
  } else if (config.flag("use_sliding_window") && !config.is_null("sliding_window") &&
             config.find<int>("max_window_layers").value_or(28) < layers) {
    config.refuse("use_sliding_window", "sliding-window attention is not supported");
  }
  if (config.has("dual_chunk_attention_config")) {
    config.refuse("dual_chunk_attention_config", "dual chunk attention is not supported");
  }
  if (!config.find<bool>("is_causal").value_or(true)) {
    config.refuse("is_causal", "only causal attention is supported");
  }
}

}  // namespace

Decoder::Decoder(const Config& config, const Weights& weights, DecoderDefaults defaults)
    : weights_(weights),
      vocab_size_(bounded(config, "vocab_size", 1 << 22)),
      hidden_size_(bounded(config, "hidden_size", 1 << 18)),
      mlp_size_(bounded(config, "intermediate_size", 1 << 20)),
      layers_(bounded(config, "num_hidden_layers", 4096)),
      heads_(bounded(config, "num_attention_heads", 4096)),
      cache_(read_heads(config, heads_, defaults.head_dim.value_or(hidden_size_ / heads_))),
      epsilon_(static_cast<float>(config.positive("rms_norm_eps", 1e-6))),
      tie_embeddings_(config.flag("tie_word_embeddings")),
      rope_(read_rope(config, cache_.head_dim,
                      bounded(config, "max_position_embeddings", 1 << 30, defaults.positions))) {
  refuse_other_attention(config, layers_);
  const std::string activation = config.find<std::string>("hidden_act").value_or("silu");
  if (activation != "silu" && activation != "swish") {
    config.refuse("hidden_act", "only silu is supported");
  }
}

Value Decoder::embed(const Scope& scope) {
  embedding_ = scope.embedding(vocab_size_, hidden_size_);
  return quire::embed(program_, embedding_);
}

Value Decoder::rms_norm(const Scope& scope, Value x) const {
  return quire::rms_norm(x, scope.norm(x.width(), epsilon_));
}

Value Decoder::self_attention(const Scope& scope, Value x, AttentionOptions options) const {
  const int head_dim = cache_.head_dim;
  const auto project = [&](std::string_view name, int heads) {
    return (scope / name).projection(heads * head_dim, x.width(), Shard::rows, options.qkv_bias);
  };
  const Value qkv = linear(x, {project("q_proj", heads_), project("k_proj", cache_.heads),
                               project("v_proj", cache_.heads)});

  AttentionSpec spec{.heads = heads_,
                     .cache = cache_,
                     .rope = rope_.spec,
                     .scale = 1 / std::sqrt(static_cast<float>(head_dim))};
  if (options.qk_norm) {
    spec.query_norm = (scope / "q_norm").norm(head_dim, epsilon_);
    spec.key_norm = (scope / "k_norm").norm(head_dim, epsilon_);
  }
  const Value mixed = attend(qkv, spec);
  return linear(mixed,
                {(scope / "o_proj")
                     .projection(x.width(), mixed.width(), Shard::columns, options.output_bias)});
}

Value Decoder::gated_mlp(const Scope& scope, Value x, bool bias) const {
  const auto gate = (scope / "gate_proj").projection(mlp_size_, x.width(), Shard::rows, bias);
  const auto up = (scope / "up_proj").projection(mlp_size_, x.width(), Shard::rows, bias);
  const auto down = (scope / "down_proj").projection(x.width(), mlp_size_, Shard::columns, bias);
  return linear(gated_linear(x, Activation::silu, gate, up), {down});
}

Model Decoder::language_head(const Scope& head, const Scope& norm, Value x) {
  std::string& embedding_name = program_.weights[raw(embedding_)].name;
  const auto tied = weights_.tied_table((head / "weight").name(), embedding_name, tie_embeddings_);
  if (tied) embedding_name = *tied;
  const WeightId table = tied ? embedding_ : head.embedding(vocab_size_, hidden_size_);
  program_.logits = linear(rms_norm(norm, select_outputs(x)), {{table}}).id;
  return {std::move(program_), rope_.context};
}

}  // namespace quire::models
