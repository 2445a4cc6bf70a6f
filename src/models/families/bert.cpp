// BERT, RoBERTa and XLM-R: encoders, with a layer norm after each block.

#include <string>

#include "models/network.h"

namespace quire::models {
namespace {

struct Names {
  const char* body;
  const char* pooler;  // The two layers of a classifier.
  const char* classifier;
};

Value attention(const Scope& scope, Value x, CacheId cache) {
  const CacheSpec heads = scope.program()[cache];
  const auto layer = [&](const char* name) { return widening(scope / name, x, x.width(), true); };
  const Value qkv = linear(x, {layer("self.query"), layer("self.key"), layer("self.value")});
  const Value mixed = attend(qkv, {.heads = heads.heads,
                                   .cache = cache,
                                   .scale = inverse_root(heads.head_dim),
                                   .causal = false});
  return narrowing(scope / "output.dense", mixed, x.width(), true);
}

Model build(const Blueprint& blueprint, Names names, bool counts_from_padding) {
  Network n(blueprint, R"({"max_position_embeddings": 512, "hidden_act": "gelu"})");
  const Config& config = n.config();
  config.require<std::string>("position_embedding_type", "absolute", "only absolute is supported");
  config.require("is_decoder", false, "this family runs only as an encoder");
  const int width = config.bounded("hidden_size", kMaxWidth);
  const int inner = config.bounded("intermediate_size", 1 << 20);
  const int positions = config.bounded("max_position_embeddings", 1 << 22);
  const int padding = counts_from_padding ? config.find<int>("pad_token_id").value_or(1) : -1;
  if (padding < -1 || padding >= positions - 1)
    config.refuse("pad_token_id", "positions start after it");
  const auto epsilon = static_cast<float>(config.positive("layer_norm_eps", 1e-12));
  const auto norm = [&](const Scope& scope, Value x) {
    return normalize(x, (scope / "LayerNorm").layer_norm(width, epsilon));
  };

  const Scope body = n / names.body;
  const Scope tables = body / "embeddings";
  const int segments = config.bounded("type_vocab_size", kMaxWidth, 2);
  Value x = n.embed(tables / "word_embeddings", width);
  x += embed(body.program(), (tables / "token_type_embeddings").embedding(segments, width),
             op::Embed::By::segment);
  x += n.embed_positions(tables / "position_embeddings", width, positions, padding + 1,
                         padding < 0 ? std::nullopt : std::optional(TokenId{padding}));
  x = norm(tables, x);

  // No later step reads a layer's keys and values, so all layers take turns at one cache.
  const CacheId cache =
      add_cache(body.program(), cache_for_heads(config, "num_attention_heads", width));
  const int layers = config.bounded("num_hidden_layers", kMaxLayers);
  for (const Scope& layer : (body / "encoder.layer").numbered(layers)) {
    x = norm(layer / "attention.output", x + attention(layer / "attention", x, cache));
    const Value hidden = linear(x, {widening(layer / "intermediate.dense", x, inner, true)},
                                n.activation("hidden_act"));
    x = norm(layer / "output", x + narrowing(layer / "output.dense", hidden, width, true));
  }

  x = n.pool(x);
  if (!n.purpose().pooling->classifies) return n.finish(x);
  x = narrowing(n / names.pooler, x, width, true, kTanh);
  return n.finish(narrowing(n / names.classifier, x, n.classes(), true));
}

}  // namespace

Model bert(const Blueprint& blueprint) {
  return build(blueprint, {"bert", "bert.pooler.dense", "classifier"}, false);
}

Model roberta(const Blueprint& blueprint) {
  return build(blueprint, {"roberta", "classifier.dense", "classifier.out_proj"}, true);
}

}  // namespace quire::models
