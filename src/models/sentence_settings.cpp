#include "models/sentence_settings.h"

#include <algorithm>
#include <array>
#include <limits>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/model_files.h"
#include "models/network.h"

namespace quire::models {
namespace {

namespace fs = std::filesystem;

struct Module {
  std::string type;
  std::string folder;

  // The library has moved its classes between packages, but has kept their names.
  bool is(std::string_view name) const {
    return type.starts_with("sentence_transformers.") && type.substr(type.rfind('.') + 1) == name;
  }
};

bool is_present(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(file, ignored));
}

std::optional<Config> read_if_present(const fs::path& file) {
  return is_present(file) ? std::optional(Config::read(file)) : std::nullopt;
}

std::vector<Module> read_modules(const fs::path& folder) {
  const fs::path file = folder / "modules.json";
  if (!is_present(file)) return {};
  const Json list = read_json(file);
  const auto is_module = [](const Json& entry) {
    return entry.is_object() && entry.value("type", Json()).is_string() &&
           entry.value("path", Json()).is_string();
  };
  if (!list.is_array() || !std::ranges::all_of(list, is_module)) {
    throw Error("{} must be a list of modules, each with a type and a path", file.string());
  }
  std::vector<Module> modules;
  for (const Json& entry : list) {
    const Module& module = modules.emplace_back(
        Module{entry["type"].get<std::string>(), entry["path"].get<std::string>()});
    if (!module.folder.empty() && !hub::stays_inside(module.folder)) {
      throw Error("{} names {:.200}, which is outside the model's folder", file.string(),
                  module.folder);
    }
  }
  return modules;
}

Config config_of(const fs::path& folder, const Module& module) {
  const fs::path file = folder / module.folder / "config.json";
  if (module.folder.empty() || !is_present(file)) {
    throw Error("{} names {:.200}, but {:.200}/config.json is missing",
                (folder / "modules.json").string(), module.type, module.folder);
  }
  return Config::read(file);
}

// Older versions have a switch for each mode, and take the mean if none is on.
Pool read_pool(const Config& config) {
  struct Mode {
    std::string_view name;
    std::string_view key;
    std::optional<Pool> pool;
  };
  constexpr std::array kModes{
      Mode{"cls", "pooling_mode_cls_token", Pool::first},
      Mode{"mean", "pooling_mode_mean_tokens", Pool::mean},
      Mode{"lasttoken", "pooling_mode_lasttoken", Pool::last},
      Mode{"max", "pooling_mode_max_tokens", {}},
      Mode{"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens", {}},
      Mode{"weightedmean", "pooling_mode_weightedmean_tokens", {}},
  };
  constexpr std::string_view kReason = "Quire supports only one of cls, mean and lasttoken";
  if (const auto names = config.find<std::vector<std::string>>("pooling_mode")) {
    const auto* mode =
        names->size() == 1 ? std::ranges::find(kModes, names->front(), &Mode::name) : kModes.end();
    if (mode == kModes.end() || !mode->pool) config.refuse("pooling_mode", kReason);
    return *mode->pool;
  }
  std::optional<Pool> pool;
  for (const Mode& mode : kModes) {
    if (!config.flag(mode.key)) continue;
    if (pool || !mode.pool) config.refuse(mode.key, kReason);
    pool = mode.pool;
  }
  return pool.value_or(Pool::mean);
}

void require_sentence_vector(const Config& config) {
  for (const char* key : {"module_input_name", "module_output_name"}) {
    config.require<std::string>(key, "sentence_embedding", "only sentence_embedding is supported");
  }
}

DenseModule read_dense(const Config& config, const std::string& folder) {
  using enum Activation::Kind;
  using Named = std::pair<std::string_view, Activation::Kind>;
  constexpr std::array kKinds{Named{"Identity", linear}, Named{"Tanh", tanh},
                              Named{"ReLU", relu},       Named{"GELU", gelu},
                              Named{"SiLU", silu},       Named{"Sigmoid", sigmoid}};
  require_sentence_vector(config);
  config.require("use_residual", false, "a residual is not supported");
  const std::string name = torch_class(config, "activation_function").value_or("Tanh");
  const auto* kind = std::ranges::find(kKinds, name, &Named::first);
  if (kind == kKinds.end()) {
    config.refuse("activation_function",
                  "Quire supports only torch's Identity, Tanh, ReLU, GELU, SiLU and Sigmoid");
  }
  return {
      folder, config.bounded("out_features", kMaxWidth), config.flag("bias", true), {kind->second}};
}

void add_module(const fs::path& folder, const Module& module, SentenceSettings& settings) {
  const bool takes_more = settings.pool && !settings.normalizes;
  if (module.is("Pooling") && !settings.pool) {
    const Config config = config_of(folder, module);
    settings.pool = read_pool(config);
    if (!config.flag("include_prompt", true))
      settings.unapplied.emplace_back("leaves a prompt's tokens out of the pooling");
  } else if (module.is("Dense") && takes_more) {
    settings.dense.push_back(read_dense(config_of(folder, module), module.folder));
  } else if (module.is("Normalize") && takes_more) {
    if (const auto config = read_if_present(folder / module.folder / "config.json"))
      require_sentence_vector(*config);
    settings.normalizes = true;
  } else if (module.is("LogitScore") && !settings.pool) {
    settings.scores_tokens = true;
  } else {
    throw Error(
        "{} has the module {:.200}, but Quire supports only Transformer, Pooling, Dense and "
        "Normalize, in that order",
        (folder / "modules.json").string(), module.type);
  }
}

void add_transformer(const Config& config, SentenceSettings& settings) {
  for (const char* key : {"processing_kwargs", "config_args", "config_kwargs", "query_expansion"}) {
    if (config.has(key)) config.refuse(key, "it is not supported");
  }
  if (config.has("max_seq_length")) settings.context = config.count("max_seq_length");
  settings.lower_case = config.flag("do_lower_case");
  if (const auto forms = config.find<Config>("modality_config"); forms && forms->has("message")) {
    settings.unapplied.emplace_back("puts each text into the chat template");
  }
}

// Newer versions keep the length with the tokenizer, where a huge number stands for none.
std::optional<int> tokenizer_length(const fs::path& folder) {
  const std::optional<Config> config = read_if_present(folder / "tokenizer_config.json");
  const double length = config ? config->find<double>("model_max_length").value_or(0) : 0;
  if (length < 1 || length > std::numeric_limits<int>::max()) return std::nullopt;
  return static_cast<int>(length);
}

void note_defaults(const Config& model, std::vector<std::string>& unapplied) {
  if (const auto name = model.find<std::string>("default_prompt_name")) {
    const std::optional<Config> prompts = model.find<Config>("prompts");
    const std::string prompt = prompts ? prompts->find<std::string>(*name).value_or("") : "";
    if (!prompt.empty())
      unapplied.push_back(fmt::format("puts {:.200} before each text", dump_json(prompt)));
  }
  if (const auto size = model.find<int>("truncate_dim")) {
    unapplied.push_back(fmt::format("cuts each vector to {} dimensions", *size));
  }
  if (const auto name = model.find<std::string>("similarity_fn_name"); name && name != "cosine") {
    unapplied.push_back(
        fmt::format("compares vectors by {:.40}, not by the cosine", dump_json(*name)));
  }
}

}  // namespace

bool has_pooling_module(const fs::path& folder) {
  return std::ranges::any_of(read_modules(folder),
                             [](const Module& module) { return module.is("Pooling"); });
}

SentenceSettings read_sentence_settings(const fs::path& folder) {
  SentenceSettings settings{.model = read_if_present(folder / "config_sentence_transformers.json")};
  const std::vector<Module> modules = read_modules(folder);
  for (const Module& module : modules) {
    const bool is_body = &module == modules.data() && module.is("Transformer") &&
                         (module.folder.empty() || module.folder == ".");
    if (!is_body) add_module(folder, module, settings);
  }
  if (const auto config = read_if_present(folder / "sentence_bert_config.json"))
    add_transformer(*config, settings);
  if (!settings.context && !modules.empty()) settings.context = tokenizer_length(folder);
  if (settings.model) note_defaults(*settings.model, settings.unapplied);
  return settings;
}

std::optional<std::string> torch_class(const Config& config, std::string_view key) {
  const std::optional<std::string> path = config.find<std::string>(key);
  if (!path) return std::nullopt;
  return path->starts_with("torch.nn.") ? path->substr(path->rfind('.') + 1) : "";
}

}  // namespace quire::models
