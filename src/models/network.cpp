#include "models/network.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>

#include "models/vision/vision.h"

namespace quire::models {

Network::Network(const Blueprint& blueprint, std::string_view defaults)
    : config_(blueprint.config.with_defaults(defaults)),
      weights_(blueprint.weights),
      purpose_(blueprint.purpose),
      vision_(blueprint.vision) {
  config_.require("add_cross_attention", false, "cross-attention is not supported");
  if (config_.has("pruned_heads")) config_.refuse("pruned_heads", "pruning is not supported");
  if (blueprint.target == nullptr) return;
  model_.program = *blueprint.target;
  model_.program.ops.clear();
}

void Network::require_causal() const {
  config_.require("is_causal", true, "this family has only causal attention");
}

Activation activation_in(const Config& config, std::string_view key) {
  using enum Activation::Kind;
  using Named = std::pair<std::string_view, Activation::Kind>;
  constexpr std::array kKinds{
      Named{"silu", silu},           Named{"swish", silu},
      Named{"gelu", gelu},           Named{"gelu_new", gelu_tanh},
      Named{"gelu_fast", gelu_tanh}, Named{"gelu_pytorch_tanh", gelu_tanh},
      Named{"relu", relu},
  };
  const std::string name = config.find<std::string>(key).value_or("silu");
  const auto* found = std::ranges::find(kKinds, name, &Named::first);
  if (found == kKinds.end()) config.refuse(key, "Quire supports only silu, gelu and relu");
  return {found->second};
}

float Network::constant(const Scope& scope) {
  const WeightSpec& weight = model_.program[scope.vector(1, WeightSpec::Role::scale)];
  weights_.check(weight);
  float value = 0;
  weights_.read(weight, 0, DType::f32, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

Value Network::embed(const Scope& scope, int width, float scale) {
  embedding_ = scope.embedding(vocab_size(), width);
  const Value x = quire::embed(model_.program, embedding_, op::Embed::By::token, scale);
  return vision_ != nullptr ? splice(x, 0, false) : x;
}

Value Network::add_deep_features(const Scope& layer, Value x) const {
  if (vision_ == nullptr || layer.index() >= vision_->traits().deep_layers) return x;
  return splice(x, (1 + layer.index()) * x.width(), true);
}

Value Network::embed_positions(const Scope& scope, int width, int rows, int unused,
                               std::optional<TokenId> padding) {
  model_.context = rows - unused;
  model_.can_exceed_context = false;
  const int first = padding ? unused - 1 : unused;
  const WeightId table =
      declare(model_.program, scope.table(rows, width).slice(first, rows - first));
  return quire::embed(model_.program, table, op::Embed::By::position, 1, padding);
}

Value Network::narrow(Value x) const {
  return purpose_.pooling && purpose_.pooling->pool == Pool::mean ? x : pool(x);
}

Value Network::pool(Value x) const {
  if (model_.program[x.id].rows == ValueSpec::Rows::outputs) return x;
  return select_outputs(x, purpose_.pooling ? purpose_.pooling->pool : Pool::last);
}

Model Network::head(const Scope& scope, Value x, Activation on_logits) {
  x = pool(x);
  if (purpose_.pooling && purpose_.pooling->class_tokens.empty()) {
    const bool classifies = purpose_.pooling->classifies;
    return finish(classifies ? narrowing(*this / "score", x, classes()) : x);
  }
  std::string& embedding_name = model_.program.weights[raw(embedding_)].name;
  const auto tied = weights_.tied_table((scope / "weight").name(), embedding_name,
                                        config_.flag("tie_word_embeddings"));
  if (tied) embedding_name = *tied;
  if (purpose_.pooling) {
    const std::vector<int>& tokens = purpose_.pooling->class_tokens;
    if (std::ranges::max(tokens) >= vocab_size())
      config_.refuse("classifier_from_token", "the model has no logit for one of them");
    WeightSpec rows = scope.table(vocab_size(), x.width()).picked(tokens);
    if (tied) rows.name = *tied;
    return finish(linear(x, {Dense{std::move(rows)}}));
  }
  return finish(linear(x, tied ? embedding_ : scope.embedding(vocab_size(), x.width()), on_logits));
}

Model Network::finish(Value result) {
  if (purpose_.pooling) {
    for (const DenseModule& dense : purpose_.pooling->dense) {
      result = narrowing(*this / dense.folder / "linear", result, dense.outputs, dense.bias,
                         dense.activation);
    }
  }
  model_.program.result = result.id;
  model_.program.pools = purpose_.pooling.has_value();
  return std::move(model_);
}

int Network::classes() const {
  const std::optional<Config> labels = config_.find<Config>("id2label");
  int named = 0;
  while (labels && labels->has(std::to_string(named))) ++named;
  return config_.bounded("num_labels", kMaxWidth, named > 0 ? named : 2);
}

void Network::set_context(int context, std::optional<int> usual) {
  model_.context = context;
  model_.usual_context = usual;
}

Dense widening(const Scope& scope, Value x, int outputs, bool bias) {
  return scope.dense(outputs, x.width(), bias);
}

Value narrowing(const Scope& scope, Value x, int outputs, bool bias, Activation then) {
  return linear(x, {scope.dense(outputs, x.width(), bias)}, then);
}

CacheSpec cache_for_heads(const Config& config, std::string_view heads_key, int width) {
  const int heads = config.bounded(heads_key, kMaxHeads);
  if (width % heads != 0) config.refuse(heads_key, "it must divide the hidden size");
  return {heads, width / heads};
}

float inverse_root(double size) { return 1 / std::sqrt(static_cast<float>(size)); }

std::vector<int> counting(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

op::Scan scan_op(const Config& config, const Scope& scope, op::Scan::Rule rule, ScanKeys keys) {
  const int heads = config.bounded(keys.heads, kMaxHeads);
  const op::Scan op{.rule = rule,
                    .heads = heads,
                    .key_heads = config.count(keys.key_heads),
                    .key_dim = config.bounded(keys.key_dim, kMaxHeadSize),
                    .value_dim = config.bounded(keys.value_dim, kMaxHeadSize),
                    .log_rate = (scope / "A_log").vector(heads),
                    .step_bias = (scope / "dt_bias").vector(heads)};
  if (heads % op.key_heads != 0)
    config.refuse(keys.key_heads, std::string("it must divide ") + keys.heads);
  return op;
}

}  // namespace quire::models
