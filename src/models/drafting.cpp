#include "models/drafting.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "models/quantized/assignment.h"
#include "models/registry.h"
#include "program/passes.h"

namespace quire::models {

Model eagle(const Blueprint&);
Model eagle3(const Blueprint&);

namespace {

// Sizes of one family pad the same vocabulary differently.
constexpr int kMostPadding = 1024;

// The speculators library keeps the layer's config apart, and has another default.
Config eagle_config(const Config& config) {
  if (!config.has("transformer_layer_config")) return config;
  return config.with_defaults(R"({"norm_before_residual": true})")
      .with_members_of("transformer_layer_config");
}

Model build_draft_model(const Blueprint& blueprint) {
  const auto [family, head] = find_architecture(blueprint.config);
  if (head != Architecture::Head::language)
    blueprint.config.refuse("architectures", "a draft model must be a language model");
  Model model = family->build(blueprint);
  if (model.program.needs_source())
    blueprint.config.refuse("architectures", "a draft model must be a language model");
  if (model.program.is_recurrent()) {
    blueprint.config.refuse("architectures", "a draft model cannot have a recurrent state");
  }
  const int wanted = blueprint.target->vocab_size();
  if (std::abs(model.program.vocab_size() - wanted) > kMostPadding)
    blueprint.config.refuse("vocab_size", fmt::format("the model's is {}", wanted));
  for (Op& op : model.program.ops) {
    if (auto* embed = std::get_if<op::Embed>(&op)) embed->may_lack_token = true;
  }
  model.program.drafter = {.logits = model.program.result};
  return model;
}

Model build(const Program& target, const DraftRecipe& recipe, const Purpose& purpose) {
  const auto& [kind, config, weights] = recipe;
  if (kind == DraftKind::model) return build_draft_model({config, weights, {}, &target});
  if (kind != DraftKind::mtp)
    return (kind == DraftKind::eagle ? eagle
                                     : eagle3)({eagle_config(config), weights, {}, &target});
  const auto build_mtp = find_architecture(config).family->build_mtp;
  if (build_mtp == nullptr) {
    config.refuse("architectures",
                  "Quire has MTP heads only for DeepSeek-V3, Qwen3-Next and Qwen3.5");
  }
  return build_mtp({config, weights, purpose, &target});
}

// They go in as early as they can, so that the model's last layer still runs for its outputs alone
// where the features do not need it.
void insert_feature_ops(std::span<const Op> features, std::vector<Op>& ops) {
  auto place = ops.begin();
  for (const Op& op : features) {
    for (const ValueId input : inputs_of(op)) {
      const auto writer = std::ranges::find(ops, input, output_of);
      if (writer != ops.end()) place = std::max(place, writer + 1);
    }
  }
  ops.insert(place, features.begin(), features.end());
}

}  // namespace

DraftKind recognize_drafter(const Config& config, const Weights& weights) {
  if (config.has("speculators_model_type")) {
    config.require<std::string>("speculators_model_type", "eagle3", "only eagle3 is supported");
    return DraftKind::eagle3;
  }
  if (config.has("draft_vocab_size") || weights.has("midlayer.hidden_norm.weight") ||
      weights.has("model.layers.0.hidden_norm.weight"))
    return DraftKind::eagle3;
  const int layers = config.find<int>("num_hidden_layers").value_or(0);
  if (weights.has("mtp.fc.weight") ||
      weights.has(fmt::format("model.layers.{}.enorm.weight", layers)))
    return DraftKind::mtp;
  return weights.has("model.fc.weight") ? DraftKind::eagle : DraftKind::model;
}

Model add_drafter(const Program& target, const DraftRecipe& recipe, const Purpose& purpose) {
  Model model = build(target, recipe, purpose);
  Program& program = model.program;
  const std::span own = std::span(program.weights).subspan(target.weights.size());
  if (recipe.kind == DraftKind::mtp) {
    for (const WeightSpec& weight : own) recipe.weights.check(weight);
  } else {
    recipe.weights.check(Program{.weights = {own.begin(), own.end()}});
    for (WeightSpec& weight : own) weight.is_drafts = true;
  }
  // A drafter writes ahead of the model, and a draft model also far behind it.
  for (CacheSpec& cache : std::span(program.caches).subspan(target.caches.size()))
    cache.kept_whole = true;
  assign_quantization(program, recipe.weights, target.weights.size());

  const auto first = std::ranges::find_if(
      program.ops, [](const Op& op) { return std::holds_alternative<op::Embed>(op); });
  std::vector<Op> model_ops = target.ops;
  insert_feature_ops({program.ops.begin(), first}, model_ops);
  program.ops.erase(program.ops.begin(), first);

  // The passes see one network at a time.
  fuse(program);
  select_early(program);
  const std::vector<Op> draft_ops = std::exchange(program.ops, std::move(model_ops));
  program.result = target.result;
  fuse(program);
  select_early(program);
  program.drafter->first_op = program.ops.size();
  program.ops.insert(program.ops.end(), draft_ops.begin(), draft_ops.end());
  return model;
}

}  // namespace quire::models
