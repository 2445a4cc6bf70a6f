// Whisper: an encoder of 30 seconds of sound, and a decoder that attends over its results.

#include "models/tower.h"

namespace quire::models {
namespace {

constexpr std::string_view kDefaults = R"({
    "vocab_size": 51865, "num_mel_bins": 80, "d_model": 384, "encoder_layers": 4,
    "encoder_attention_heads": 6, "encoder_ffn_dim": 1536, "decoder_layers": 4,
    "decoder_attention_heads": 6, "decoder_ffn_dim": 1536, "max_source_positions": 1500,
    "max_target_positions": 448, "activation_function": "gelu", "tie_word_embeddings": true})";

constexpr Activation kGelu{Activation::Kind::gelu};

Value norm(const Scope& scope, Value x) { return normalize(x, scope.layer_norm(x.width(), 1e-5F)); }

Dense projection(const Scope& attention, std::string_view name, Value x) {
  return widening(attention / name, x, x.width(), name != "k_proj");
}

Value self_qkv(const Scope& layer, Value x) {
  const Scope scope = layer / "self_attn";
  return linear(norm(layer / "self_attn_layer_norm", x),
                {projection(scope, "q_proj", x), projection(scope, "k_proj", x),
                 projection(scope, "v_proj", x)});
}

Value mlp(const Network& n, const Scope& layer, Value x, std::string_view size_key) {
  const Dense up = widening(layer / "fc1", x, n.config().bounded(size_key, 1 << 20), true);
  const Value hidden =
      linear(norm(layer / "final_layer_norm", x), {up}, n.activation("activation_function"));
  return narrowing(layer / "fc2", hidden, x.width(), true);
}

// `x` has three taps for each channel.
Value convolution(const Scope& scope, Value x, int outputs) {
  Dense dense = widening(scope, x, outputs, true);
  dense.weight = dense.weight.stored_as({outputs, x.width() / 3, 3});
  return linear(x, {dense}, kGelu);
}

// A patch is two frames, each with its neighbours. Its feature is the keys and values that the
// decoder's layers attend over.
Program build_encoder(const Blueprint& blueprint) {
  Tower t(blueprint.config, blueprint.weights, kDefaults);
  const Config& config = t.config();
  const Scope root = t / "model.encoder";
  const int width = config.bounded("d_model", kMaxWidth);
  const int taps = 3 * config.bounded("num_mel_bins", 1 << 10);
  const Value frames = input(t.program(), 2 * taps);
  const Value even = convolution(root / "conv1", slice(frames, 0, taps), width);
  const Value odd = convolution(root / "conv1", slice(frames, taps, taps), width);
  Value x = convolution(root / "conv2", unfold(join(even, odd)), width);
  x += t.embed_positions(root / "embed_positions", width,
                         config.bounded("max_source_positions", 1 << 16));
  for (const Scope& layer :
       (root / "layers").numbered(config.bounded("encoder_layers", kMaxLayers))) {
    const Value mixed = t.attend_both_ways(self_qkv(layer, x), "encoder_attention_heads");
    x += narrowing(layer / "self_attn.out_proj", mixed, width, true);
    x += mlp(t, layer, x, "encoder_ffn_dim");
  }
  x = norm(root / "layer_norm", merge(x, 1));
  std::vector<Dense> projections;
  for (const Scope& layer :
       (t / "model.decoder.layers").numbered(config.bounded("decoder_layers", 256))) {
    for (const char* name : {"k_proj", "v_proj"})
      projections.push_back(projection(layer / "encoder_attn", name, x));
  }
  return t.features(linear(x, projections));
}

}  // namespace

Model whisper(const Blueprint& blueprint) {
  Network n(blueprint, kDefaults);
  const Config& config = n.config();
  if (n.purpose().pooling) config.refuse("architectures", "this family only transcribes");
  config.require("scale_embedding", false, "only false is supported");
  n.program().encoder = std::make_shared<const Program>(build_encoder(blueprint));
  const int width = config.bounded("d_model", kMaxWidth);
  const int features = config.count("max_source_positions");
  if (features < 2) config.refuse("max_source_positions", "it must be at least 2");
  const CacheSpec heads = cache_for_heads(config, "decoder_attention_heads", width);
  const float scale = inverse_root(heads.head_dim);

  const Scope root = n / "model.decoder";
  Value x = n.embed(root / "embed_tokens", width);
  x += n.embed_positions(root / "embed_positions", width,
                         config.bounded("max_target_positions", 1 << 16));
  for (const Scope& layer : (root / "layers").numbered(config.count("decoder_layers"))) {
    const Value mixed =
        attend(self_qkv(layer, x),
               {.heads = heads.heads, .cache = add_cache(n.program(), heads), .scale = scale});
    x += narrowing(layer / "self_attn.out_proj", mixed, width, true);
    const Value queries = linear(norm(layer / "encoder_attn_layer_norm", x),
                                 {projection(layer / "encoder_attn", "q_proj", x)});
    const Value heard = attend_across(
        queries,
        {.heads = heads.heads, .layer = layer.index(), .features = features, .scale = scale});
    x += narrowing(layer / "encoder_attn.out_proj", heard, width, true);
    x += mlp(n, layer, x, "decoder_ffn_dim");
  }
  Model model = n.head(n / "proj_out", norm(root / "layer_norm", n.pool(x)));
  model.items = {.patches = features, .features = features};
  return model;
}

}  // namespace quire::models
