#include "models/model.h"

#include <array>
#include <string>
#include <string_view>

namespace quire::models {

// Each is defined in families/.
using ModelFunction = Model(const Config&, const Weights&);
ModelFunction llama, qwen2, qwen3;

namespace {

struct Family {
  std::string_view architecture;
  std::string_view model_type;
  ModelFunction* build;
};

constexpr std::array kFamilies{
    Family{"LlamaForCausalLM", "llama", llama},
    Family{"LLaMAForCausalLM", "llama", llama},
    Family{"Qwen2ForCausalLM", "qwen2", qwen2},
    Family{"Qwen3ForCausalLM", "qwen3", qwen3},
};

std::string supported(std::string_view Family::* name) {
  std::string list = "Quire supports only";
  for (const Family& family : kFamilies) {
    if (list.ends_with(family.*name)) continue;
    list += &family == kFamilies.data() ? " " : ", ";
    list += family.*name;
  }
  return list;
}

const Family& find_family(const Config& config) {
  const bool named = config.has("architectures") || !config.has("model_type");
  const std::string_view key = named ? "architectures" : "model_type";
  const auto field = named ? &Family::architecture : &Family::model_type;
  using Names = std::vector<std::string>;
  for (const std::string& name : config.find<Names>(key).value_or(Names{})) {
    for (const Family& family : kFamilies) {
      if (family.*field == name) return family;
    }
  }
  config.refuse(key, supported(field));
}

void refuse_quantization(const Config& config) {
  constexpr std::string_view kReason = "quantized checkpoints are not supported";
  for (const char* key : {"quantization_config", "compression_config", "quantization"}) {
    if (!config.has(key)) continue;
    const Config block = *config.find<Config>(key);
    if (block.has("quant_method")) block.refuse("quant_method", kReason);
    config.refuse(key, kReason);
  }
}

}  // namespace

Model build_model(const Config& config, const Weights& weights) {
  const Family& family = find_family(config);
  refuse_quantization(config);
  Model model = family.build(config, weights);
  weights.check(model.program);
  return model;
}

std::optional<DType> saved_dtype(const Config& config) {
  const auto name = config.find<std::string>(config.has("dtype") ? "dtype" : "torch_dtype");
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    if (name == name_of(type)) return type;
  }
  return std::nullopt;
}

std::vector<TokenId> eos_tokens(const Config& config) {
  std::vector<TokenId> tokens;
  for (const int id : config.find<std::vector<int>>("eos_token_id").value_or(std::vector<int>{})) {
    tokens.push_back(TokenId{id});
  }
  return tokens;
}

}  // namespace quire::models
