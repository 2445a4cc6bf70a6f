// Mamba-2: selective state spaces, and no attention.

#include <algorithm>
#include <string>

#include "models/network.h"

namespace quire::models {
namespace {

// Nothing in the model limits it, but each running request has room for this many tokens.
constexpr int kLongestContext = 1 << 24;
constexpr int kUsualContext = 1 << 15;

op::Scan scan_of(const Config& config, const Scope& scope) {
  op::Scan op = scan_op(config, scope, op::Scan::Rule::selective,
                        {"num_heads", "n_groups", "state_size", "head_dim"});
  op.skip = (scope / "D").vector(op.heads);
  if (const auto limits = config.find<std::vector<double>>("time_step_limit")) {
    if (limits->size() != 2 || limits->front() < 0 || limits->front() > limits->back()) {
      config.refuse("time_step_limit", "a lower and an upper bound are needed");
    }
    op.least_step = static_cast<float>(std::min(limits->front(), double{op.most_step}));
    op.most_step = static_cast<float>(std::min(limits->back(), double{op.most_step}));
  }
  return op;
}

Value mixer(const Config& config, const Scope& scope, Value x, float epsilon) {
  op::Scan op = scan_of(config, scope);
  const int inner = op.heads * op.value_dim;
  const int keys = op.key_heads * op.key_dim;
  const int taps = config.bounded("conv_kernel", op::Convolve::kMaxTaps);
  const bool bias = config.flag("use_bias");

  // The checkpoint has z, x, B, C and dt, of which the scan calls the last four v, k, q and a.
  const Dense all = widening(scope / "in_proj", x, inner + op.qkv_width() + op.heads, bias);
  std::vector<int> order = counting(inner + keys, keys);
  for (const auto& part : {counting(inner, keys), counting(0, inner)}) {
    order.insert(order.end(), part.begin(), part.end());
  }
  const Dense conv =
      (scope / "conv1d").convolution(op.qkv_width(), taps, config.flag("use_conv_bias", true));

  const Value gates = linear(x, {all.slice(0, inner)});
  const Value scanned = linear(x, {all.slice(inner, op.qkv_width()).picked(order),
                                   all.slice(inner + op.qkv_width(), op.heads)});
  op.gates = scanned.id;
  const Value y = gate(gates, kSilu, scan(convolve(scanned, conv.picked(order)), op));
  const Value normed = normalize(y, (scope / "norm").norm(inner, epsilon), op.key_heads);
  return narrowing(scope / "out_proj", normed, x.width(), bias);
}

}  // namespace

Model mamba2(const Blueprint& blueprint) {
  Network n(blueprint, R"({"num_heads": 128, "head_dim": 64, "state_size": 128, "n_groups": 8,
                           "conv_kernel": 4, "layer_norm_epsilon": 1e-5})");
  const Config& config = n.config();
  config.require<std::string>("hidden_act", "silu", "this family supports only silu");
  config.require("rms_norm", true, "only true is supported");
  n.set_context(kLongestContext, kUsualContext);
  const auto epsilon = static_cast<float>(config.positive("layer_norm_epsilon"));
  const auto norm = [&](const Scope& scope, Value x) {
    return normalize(x, scope.norm(x.width(), epsilon));
  };

  Value x = n.embed(n / "backbone.embeddings", config.bounded("hidden_size", kMaxWidth));
  const int layers = config.bounded("num_hidden_layers", kMaxLayers);
  for (const Scope& layer : (n / "backbone.layers").numbered(layers)) {
    x += mixer(config, layer / "mixer", norm(layer / "norm", x), epsilon);
  }
  return n.head(n / "lm_head", norm(n / "backbone.norm_f", n.narrow(x)));
}

}  // namespace quire::models
