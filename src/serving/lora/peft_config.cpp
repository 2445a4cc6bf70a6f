#include "serving/lora/peft_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"

namespace quire::serving::lora {
namespace {

constexpr std::array kVariants{"alora_invocation_tokens",
                               "arrow_config",
                               "kasa_config",
                               "layer_replication",
                               "lora_bias",
                               "monteclora_config",
                               "trainable_token_indices",
                               "use_bdlora",
                               "use_dora",
                               "use_qalora"};

// The others also change the model's own weights, which the adapter's files do not hold.
constexpr std::array kPlainStarts{"gaussian", "eva", "mica", "nora", "orthogonal"};

bool is_set(const Json& value) { return !value.empty() && value != false && value != 0; }

bool is_at_least(const std::string& version, std::pair<int, int> least) {
  std::pair found{0, 0};
  char dot = 0;
  std::istringstream(version) >> found.first >> dot >> found.second;
  return found >= least;
}

}  // namespace

PeftConfig::PeftConfig(const std::filesystem::path& file) {
  Json config = read_json(file);
  if (!config.is_object()) throw Error("{} is not a JSON object", file.string());
  const auto refuse = [&](const char* key, std::string_view reason) {
    throw Error("{}: {} is {:.100}, {}", file.string(), key, dump_json(config[key]), reason);
  };
  if (!config["peft_type"].is_null() && config["peft_type"] != "LORA")
    refuse("peft_type", "but only LORA is supported");
  for (const char* key : kVariants) {
    if (is_set(config[key])) refuse(key, "which is not supported");
  }
  if (const Json start = config["init_lora_weights"];
      start.is_string() &&
      std::ranges::count(kPlainStarts, lower_case(start.get<std::string>())) == 0) {
    refuse("init_lora_weights",
           "which changes the model too. Save it with PEFT's "
           "path_initial_model_for_weight_conversion");
  }
  if (!config["lora_alpha"].is_number()) refuse("lora_alpha", "but must be a number");
  alpha_ = config["lora_alpha"];
  is_stabilized_ = is_set(config["use_rslora"]);
  const Json version = config["peft_version"];
  knows_expert_order_ = version.is_string() && is_at_least(version, {0, 19});

  for (const Json& parameter : config["target_parameters"]) {
    if (!parameter.is_string()) refuse("target_parameters", "but must be a list of names");
    parameters_.push_back(parameter);
  }
  const Json alphas = config["alpha_pattern"];
  for (const auto& [pattern, alpha] : alphas.items()) {
    const std::string expression = fmt::format(R"(^(.*\.)?({})$)", pattern);
    if (!alphas.is_object() || !alpha.is_number() || !text::tokenizer::Pcre::compiles(expression))
      refuse("alpha_pattern", "but must map regular expressions to numbers");
    alphas_.emplace_back(expression, alpha.get<double>());
  }
}

double PeftConfig::scale(const std::string& module, int rank) const {
  // PEFT matches a pattern with the name of what was targeted: the module, or its weight.
  const std::string weight = module + ".weight";
  const bool is_parameter = std::ranges::any_of(
      parameters_, [&](const std::string& one) { return ("." + weight).ends_with("." + one); });
  const auto own = std::ranges::find_if(alphas_, [&](const auto& entry) {
    bool matches = false;
    entry.first.find_all(is_parameter ? weight : module, [&](size_t, size_t) { matches = true; });
    return matches;
  });
  return (own != alphas_.end() ? own->second : alpha_) / (is_stabilized_ ? std::sqrt(rank) : rank);
}

}  // namespace quire::serving::lora
