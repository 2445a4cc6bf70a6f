#include "models/model.h"

#include <string>

#include "models/quantized/assignment.h"
#include "models/registry.h"
#include "models/vision/vision.h"

namespace quire::models {
namespace {

void add_encoder(const Config& config, const Vision& vision, const Weights& weights, Model& model) {
  Program& program = model.program;
  program.encoder = std::make_shared<const Program>(vision.build_encoder(weights));
  model.items = vision.traits().items;
  const int width = program[program.all<op::Splice>().at(0)->out].width;
  if ((*program.encoder)[program.encoder->result].width !=
      width * (1 + vision.traits().deep_layers))
    config.refuse("hidden_size", "the encoder's results have another size");
}

}  // namespace

Model build_model(const Config& config, const Weights& weights, const Purpose& purpose) {
  const Family& family = *find_architecture(config).family;
  const std::optional<Pooling> pooling =
      purpose.pooling ? purpose.pooling : implied_pooling(config);
  if (family.trait == Family::Trait::encoder && pooling && !pooling->class_tokens.empty()) {
    config.refuse("classifier_from_token", "only a language model has logits for tokens");
  }
  Model model =
      family.build({config, weights, {pooling, purpose.context}, nullptr, purpose.vision.get()});
  if (purpose.vision) add_encoder(config, *purpose.vision, weights, model);
  weights.check(model.program);
  if (purpose.fp8_cache) quantize_caches(model.program, weights, *purpose.fp8_cache);
  assign_quantization(model.program, weights);
  return model;
}

std::optional<Pooling> implied_pooling(const Config& config) {
  const auto [family, head] = find_architecture(config);
  if (head == Architecture::Head::language) return std::nullopt;
  return Pooling{family->trait == Family::Trait::encoder ? Pool::first : Pool::last,
                 head == Architecture::Head::classifier};
}

std::optional<DType> saved_dtype(const Config& config) {
  const auto name = config.find<std::string>(config.has("dtype") ? "dtype" : "torch_dtype");
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    if (name == name_of(type)) return type;
  }
  return std::nullopt;
}

bool overflows_float16(const Config& config) {
  return find_architecture(config).family->trait == Family::Trait::outgrows_float16;
}

std::vector<TokenId> eos_tokens(const Config& config) {
  std::vector<TokenId> tokens;
  for (const int id : config.find<std::vector<int>>("eos_token_id").value_or(std::vector<int>{})) {
    tokens.push_back(TokenId{id});
  }
  return tokens;
}

}  // namespace quire::models
