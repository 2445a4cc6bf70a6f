#include "models/registry.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include <fmt/format.h>

namespace quire::models {

// Each is defined in families/.
using ModelFunction = Model(const Blueprint&);
ModelFunction bert, deepseek_v2, deepseek_v3, gemma2, gemma3, gemma4, gemma4_unified, glm, glm4,
    gpt2, gpt_oss, granite, llama, mamba2, mistral, mixtral, opt, phi3, qwen2, qwen2_moe, qwen3,
    qwen3_5, qwen3_5_moe, qwen3_moe, qwen3_next, qwen3_vl_moe, roberta, whisper;
ModelFunction deepseek_mtp, qwen_mtp, qwen_moe_mtp;

namespace {

using enum Family::Trait;

constexpr std::array kFamilies{
    Family{"Bert", "bert", bert, encoder},
    Family{"DeepseekV2", "deepseek_v2", deepseek_v2},
    Family{"DeepseekV3", "deepseek_v3", deepseek_v3, none, deepseek_mtp},
    Family{"Gemma2", "gemma2", gemma2, outgrows_float16},
    Family{"Gemma3", "gemma3_text", gemma3, outgrows_float16},
    Family{"Gemma4", "gemma4_text", gemma4},
    Family{"Gemma4Unified", "gemma4_unified_text", gemma4_unified},
    Family{"Glm", "glm", glm},
    Family{"Glm4", "glm4", glm4, outgrows_float16},
    Family{"GPT2", "gpt2", gpt2},
    Family{"GptOss", "gpt_oss", gpt_oss},
    Family{"Granite", "granite", granite},
    Family{"Llama", "llama", llama},
    Family{"LLaMA", "llama", llama},
    Family{"Mamba2", "mamba2", mamba2},
    Family{"Ministral", "ministral", mistral},
    Family{"Mistral", "mistral", mistral},
    Family{"Mixtral", "mixtral", mixtral},
    Family{"OPT", "opt", opt},
    Family{"Phi3", "phi3", phi3},
    Family{"Qwen2", "qwen2", qwen2},
    Family{"Qwen2Moe", "qwen2_moe", qwen2_moe},
    Family{"Qwen2VL", "qwen2_vl_text", qwen2},
    Family{"Qwen2_5_VL", "qwen2_5_vl_text", qwen2},
    Family{"Qwen3", "qwen3", qwen3},
    Family{"Qwen3Moe", "qwen3_moe", qwen3_moe},
    Family{"Qwen3Next", "qwen3_next", qwen3_next, none, qwen_moe_mtp},
    Family{"Qwen3VL", "qwen3_vl_text", qwen3},
    Family{"Qwen3VLMoe", "qwen3_vl_moe_text", qwen3_vl_moe},
    Family{"Qwen3_5", "qwen3_5_text", qwen3_5, none, qwen_mtp},
    Family{"Qwen3_5Moe", "qwen3_5_moe_text", qwen3_5_moe, none, qwen_moe_mtp},
    Family{"Roberta", "roberta", roberta, encoder},
    Family{"Whisper", "whisper", whisper},
    Family{"XLMRoberta", "xlm-roberta", roberta, encoder},
};

// Multimodal architectures that take any text model, and leave it as it is.
constexpr std::array<std::string_view, 5> kWrappers{
    "Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration",
    "LlavaForConditionalGeneration", "LlavaNextForConditionalGeneration",
    "Mistral3ForConditionalGeneration"};

using Head = Architecture::Head;

struct Ending {
  std::string_view text;
  Head head;
};

constexpr std::array kEndings{
    Ending{"ForCausalLM", Head::language},
    Ending{"LMHeadModel", Head::language},
    Ending{"ForConditionalGeneration", Head::language},
    Ending{"Model", Head::none},
    Ending{"TextModel", Head::none},
    Ending{"ForMaskedLM", Head::none},
    Ending{"ForPreTraining", Head::none},
    Ending{"ForSequenceClassification", Head::classifier},
    Ending{"TextForSequenceClassification", Head::classifier},
};

std::optional<Architecture> by_name(std::string_view name) {
  for (const Family& family : kFamilies) {
    if (!name.starts_with(family.name)) continue;
    const auto* ending =
        std::ranges::find(kEndings, name.substr(family.name.size()), &Ending::text);
    if (ending != kEndings.end() && (family.trait != encoder || ending->head != Head::language)) {
      return Architecture{&family, ending->head};
    }
  }
  return std::nullopt;
}

std::string list_of(std::string_view Family::* field) {
  std::vector<std::string_view> names;
  for (const Family& family : kFamilies) {
    if (names.empty() || names.back() != family.*field) names.push_back(family.*field);
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

Architecture by_type(const Config& config, std::string_view key) {
  const std::string type = config.find<std::string>(key).value_or("");
  const auto* family = std::ranges::find(kFamilies, type, &Family::model_type);
  if (family == kFamilies.end()) {
    config.refuse(key, "Quire supports only " + list_of(&Family::model_type));
  }
  return {family, family->trait == encoder ? Head::none : Head::language};
}

}  // namespace

Architecture find_architecture(const Config& config) {
  if (config.has("speculators_model_type")) {
    config.refuse("speculators_model_type",
                  "a draft head cannot run alone: serve its model, and name it in --spec-model");
  }
  if (!config.has("architectures") && config.has("model_type"))
    return by_type(config, "model_type");
  using Names = std::vector<std::string>;
  for (const std::string& name : config.find<Names>("architectures").value_or(Names{})) {
    if (std::ranges::count(kWrappers, name) > 0) return by_type(config, "text_model_type");
    if (const std::optional<Architecture> found = by_name(name)) return *found;
  }
  config.refuse("architectures",
                fmt::format("Quire supports only the language models (such as LlamaForCausalLM), "
                            "bare models and sequence classifiers of these families: {}",
                            list_of(&Family::name)));
}

}  // namespace quire::models
