// EAGLE and EAGLE-3: Llama layers that draft from a model's hidden states and the next token.

#include "base/error.h"
#include "models/head.h"

namespace quire::models {
namespace {

constexpr std::string_view kDefaults = R"({"max_position_embeddings": 2048})";

// The published configs do not say which biases and norms there are.
AttentionOptions attention_of(const Head& d, const Scope& scope) {
  const auto has = [&](std::string_view name) { return d.weights().has((scope / name).name()); };
  return {.qkv_bias = has("q_proj.bias"),
          .output_bias = has("o_proj.bias"),
          .qk_norm = has("q_norm.weight")};
}

Value fc(Head& d, Value x) {
  return narrowing(d / "model.fc", x, d.hidden_size(), d.weights().has("model.fc.bias"));
}

// `h` is what the attention reads.
Value add_layer(const Head& d, const Scope& layer, Value x, Value h) {
  x += d.self_attention(layer / "self_attn", h, attention_of(d, layer / "self_attn"));
  return x + d.gated_mlp(layer / "mlp", d.rms_norm(layer / "post_attention_layernorm", x));
}

// The inputs of an early, a middle and a late layer, brought down to one.
Value mixed_features(Head& d) {
  const Config options = d.config().find<Config>("eagle_config").value_or(d.config());
  if (!options.flag("use_aux_hidden_state", true)) return d.final_state();
  constexpr std::string_view kKey = "eagle_aux_hidden_state_layer_ids";
  const int count = d.model_layers();
  const Config& source = options.has(kKey) ? options : d.config();
  std::vector<int> layers = source.has(kKey) ? *source.find<std::vector<int>>(kKey)
                                             : std::vector{2, count / 2, count - 3};
  std::ranges::sort(layers);

  std::optional<Value> all;
  for (const Scope& norm : (d / "model.fc_norm").numbered(static_cast<int>(layers.size()))) {
    Value one = d.layer_input(layers[norm.index()]);
    if (d.config().flag("fc_norm")) one = d.rms_norm(norm, one);
    all = all ? join(*all, one) : one;
  }
  if (!options.flag("norm_before_fc", d.config().flag("norm_before_fc"))) return fc(d, *all);
  d.config().require("fc_norm", false, "it is not supported together with norm_before_fc");
  return fc(d, d.rms_norm(d / "model.input_norm", *all));
}

// `d2t` has, for each of the head's logits, how much higher its token is.
std::vector<TokenId> read_vocabulary(const Head& d, int size) {
  const std::optional<std::vector<int64_t>> offsets = d.weights().find_integers("d2t");
  if (!offsets) return {};
  if (std::ssize(*offsets) != size)
    d.config().refuse("draft_vocab_size", fmt::format("d2t has {} tokens", offsets->size()));
  std::vector<TokenId> tokens;
  for (int i = 0; const int64_t offset : *offsets) {
    if (offset < -i || offset >= d.vocab_size() - i)
      throw Error("the draft head's d2t takes token {} out of the vocabulary", i);
    tokens.push_back(TokenId{i++ + static_cast<int>(offset)});
  }
  return tokens;
}

}  // namespace

Model eagle(const Blueprint& blueprint) {
  Head d(blueprint, kDefaults);
  const Value features = d.final_state();
  Value x = fc(d, join(d.next_token(d / "model.embed_tokens"), features));
  for (const Scope& layer : d.layers(d / "model.layers")) {
    x = add_layer(d, layer, x, layer.index() == 0 ? x : d.rms_norm(layer / "input_layernorm", x));
  }
  x = d.pool(x);
  const bool has_head = d.weights().has("lm_head.weight");
  return d.finish(features, x,
                  has_head ? narrowing(d / "lm_head", x, d.vocab_size()) : d.logits(x));
}

Model eagle3(const Blueprint& blueprint) {
  Head d(blueprint, kDefaults);
  const Value features = mixed_features(d);
  const Value token = d.next_token(d / "model.embed_tokens");

  const std::vector<Scope> layers = d.layers(d / "model.layers");
  const Scope first = d.weights().has("midlayer.hidden_norm.weight") ? d / "midlayer" : layers[0];
  const Value normed = d.rms_norm(first / "hidden_norm", features);
  Value x = add_layer(d, first, d.config().flag("norm_before_residual") ? normed : features,
                      join(d.rms_norm(first / "input_layernorm", token), normed));
  for (const Scope& layer : std::span(layers).subspan(1))
    x = add_layer(d, layer, x, d.rms_norm(layer / "input_layernorm", x));

  x = d.pool(x);
  const Value y = d.rms_norm(d / "model.norm", x);
  const int size = d.config().bounded("draft_vocab_size", d.vocab_size(), d.vocab_size());
  const bool has_head = size < d.vocab_size() || d.weights().has("lm_head.weight");
  return d.finish(features, d.config().flag("norm_output") ? y : x,
                  has_head ? narrowing(d / "lm_head", y, size) : d.logits(y),
                  read_vocabulary(d, size));
}

}  // namespace quire::models
