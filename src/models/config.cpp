#include "models/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "hub/model_files.h"

namespace quire::models {
namespace {

// As transformers 5 writes it.
bool is_infinity(const Json& value) {
  return value.is_object() && value.value("__float__", Json()) == "Infinity";
}

template <typename T>
T value_of(const Json& value) {
  if constexpr (std::is_same_v<T, double>) {
    if (is_infinity(value)) return std::numeric_limits<double>::max();
  }
  return value.get<T>();
}

template <typename T>
struct Reader;

template <>
struct Reader<bool> {
  static constexpr std::string_view kKind = "true or false";
  static bool accepts(const Json& value) { return value.is_boolean(); }
};

template <>
struct Reader<int> {
  static constexpr std::string_view kKind = "a whole number below 2^31";
  static bool accepts(const Json& value) {
    if (!value.is_number()) return false;
    const auto number = value.get<double>();
    return number == std::trunc(number) && std::abs(number) <= std::numeric_limits<int>::max();
  }
};

template <>
struct Reader<double> {
  static constexpr std::string_view kKind = "a number";
  static bool accepts(const Json& value) { return value.is_number() || is_infinity(value); }
};

template <>
struct Reader<std::string> {
  static constexpr std::string_view kKind = "a string";
  static bool accepts(const Json& value) { return value.is_string(); }
};

template <typename T>
constexpr bool kIsVector = false;
template <typename T>
constexpr bool kIsVector<std::vector<T>> = true;

constexpr std::array kRopeBlocks{"rope_parameters", "rope_scaling"};

bool is_set(const Json& object, const char* key) {
  return object.contains(key) && !object[key].is_null();
}

// Moves a block's base to the top of the config, where replacing the scaling cannot lose it.
void place_rope(Json& config, Json block, const char* block_key, const char* base_key) {
  const bool has_base = is_set(block, "rope_theta");
  if (has_base) {
    config[base_key] = block["rope_theta"];
    block.erase("rope_theta");
  }
  if (has_base && block.empty()) {
    config.erase(block_key);
  } else {
    config[block_key] = std::move(block);
  }
}

// transformers 4 keeps the rotary base at the top and the scaling in `rope_scaling`. Version 5
// keeps both in `rope_parameters`, perhaps under a layer type.
Json with_rope_base_at_top(Json config) {
  for (const char* key : kRopeBlocks) {
    if (!config.contains(key) || !config[key].is_object()) continue;
    Json block = config[key];
    if (is_set(block, "sliding_attention")) {
      place_rope(config, block["sliding_attention"], "rope_local_scaling", "rope_local_base_freq");
      block.erase("sliding_attention");
      if (block.empty()) {
        config.erase(key);
        continue;
      }
    }
    place_rope(config, block.value("full_attention", block), key, "rope_theta");
  }
  return config;
}

// An override in either version's spelling works on a file in either.
void apply_overrides(Json& config, const Json& overrides) {
  if (std::ranges::any_of(kRopeBlocks, [&](const char* key) { return overrides.contains(key); })) {
    for (const char* key : kRopeBlocks) config.erase(key);
  }
  if (overrides.contains("torch_dtype")) config.erase("dtype");
  config.update(overrides);
}

// One spelling for the text model, whether or not it is part of a larger one.
Json flattened(Json config) {
  config = with_rope_base_at_top(std::move(config));
  if (!config.contains("text_config") || !config["text_config"].is_object()) return config;
  Json text = with_rope_base_at_top(config["text_config"]);
  config.erase("text_config");
  if (text.contains("model_type")) config["text_model_type"] = text["model_type"];
  for (const char* key : {"architectures", "model_type", "dtype", "torch_dtype", "eos_token_id",
                          "tie_word_embeddings", "id2label"}) {
    if (is_set(config, key) || !is_set(text, key)) text.erase(key);
  }
  apply_overrides(config, text);
  return config;
}

void add_quantizer_file(Json& config, const std::filesystem::path& folder) {
  if (is_set(config, "quantization_config")) return;
  for (const auto& [name, method] : hub::kQuantizerFiles) {
    std::error_code ignored;
    if (!std::filesystem::exists(folder / name, ignored)) continue;
    Json settings = read_json(folder / name);
    if (!settings.is_object())
      throw Error("{} does not hold a JSON object", (folder / name).string());
    settings.emplace("quant_method", method);
    config["quantization_config"] = std::move(settings);
    return;
  }
}

}  // namespace

Config::Config(std::shared_ptr<const Json> object, std::string prefix)
    : object_(std::move(object)), prefix_(std::move(prefix)) {}

Config Config::read(const std::filesystem::path& file, std::string_view overrides) {
  Json config = flattened(read_json(file));
  if (!config.is_object()) throw Error("{} does not hold a JSON object", file.string());
  add_quantizer_file(config, file.parent_path());
  return from(std::move(config), file.string(), overrides);
}

Config Config::from(Json object, const std::string& name, std::string_view overrides) {
  if (!overrides.empty()) {
    const Json changes = parse_json(overrides);
    if (!changes.is_object()) throw Error("overrides of {} must be a JSON object", name);
    apply_overrides(object, flattened(changes));
  }
  return {std::make_shared<const Json>(std::move(object)), name + ": "};
}

Config Config::parse(std::string_view text) {
  return {std::make_shared<const Json>(flattened(parse_json(text))), "config: "};
}

Config Config::with_defaults(std::string_view defaults) const {
  // For these, null means "none". For any other key it is as good as absent.
  constexpr std::array<std::string_view, 8> kNullable{"sliding_window",
                                                      "num_key_value_heads",
                                                      "q_lora_rank",
                                                      "n_shared_experts",
                                                      "rope_scaling",
                                                      "attn_logit_softcapping",
                                                      "final_logit_softcapping",
                                                      "hidden_size_per_layer_input"};
  Json given = *object_;
  for (const auto& item : object_->items()) {
    if (item.value().is_null() && std::ranges::count(kNullable, item.key()) == 0)
      given.erase(item.key());
  }
  Json merged = parse_json(defaults);
  apply_overrides(merged, given);
  return {std::make_shared<const Json>(std::move(merged)), prefix_};
}

const Json* Config::member(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

Config Config::with_members_of(std::string_view key) const {
  return with_defaults(dump_json(flattened(*child(key, *member(key)).object_)));
}

Config Config::child(std::string_view key, const Json& value) const {
  if (!value.is_object()) refuse(key, "it must be an object");
  return {std::shared_ptr<const Json>(object_, &value), fmt::format("{}{}.", prefix_, key)};
}

bool Config::has(std::string_view key) const {
  const Json* value = member(key);
  return value != nullptr && !value->empty();
}

bool Config::has_object(std::string_view key) const { return has(key) && member(key)->is_object(); }

bool Config::has_text(std::string_view key) const {
  const Json* value = member(key);
  return value != nullptr && value->is_string();
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& item : object_->items()) names.push_back(item.key());
  return names;
}

template <typename T>
std::optional<T> Config::find(std::string_view key) const {
  const Json* value = member(key);
  if (value == nullptr) return std::nullopt;
  if constexpr (std::is_same_v<T, Config>) {
    return child(key, *value);
  } else if constexpr (kIsVector<T>) {
    using Element = typename T::value_type;
    T elements;
    for (const Json& element : *value) {  // A single value iterates over itself.
      if (!Reader<Element>::accepts(element)) {
        refuse(key, fmt::format("each element must be {}", Reader<Element>::kKind));
      }
      elements.push_back(value_of<Element>(element));
    }
    return elements;
  } else {
    if (!Reader<T>::accepts(*value)) refuse(key, fmt::format("it must be {}", Reader<T>::kKind));
    return value_of<T>(*value);
  }
}

template std::optional<bool> Config::find(std::string_view) const;
template std::optional<int> Config::find(std::string_view) const;
template std::optional<double> Config::find(std::string_view) const;
template std::optional<std::string> Config::find(std::string_view) const;
template std::optional<Config> Config::find(std::string_view) const;
template std::optional<std::vector<int>> Config::find(std::string_view) const;
template std::optional<std::vector<double>> Config::find(std::string_view) const;
template std::optional<std::vector<std::string>> Config::find(std::string_view) const;

int Config::count(std::string_view key, std::optional<int> fallback) const {
  const std::optional<int> value = member(key) != nullptr ? find<int>(key) : fallback;
  if (!value || *value <= 0) refuse(key, "a positive whole number is needed");
  return *value;
}

double Config::positive(std::string_view key, std::optional<double> fallback) const {
  const std::optional<double> value = member(key) != nullptr ? find<double>(key) : fallback;
  if (!value || *value <= 0) refuse(key, "a positive number is needed");
  return *value;
}

int Config::bounded(std::string_view key, int limit, std::optional<int> fallback) const {
  const int value = count(key, fallback);
  if (value > limit) refuse(key, fmt::format("Quire supports at most {}", limit));
  return value;
}

bool Config::flag(std::string_view key, bool fallback) const {
  return find<bool>(key).value_or(fallback);
}

std::optional<Config> Config::numbered(int index) const {
  for (std::string key = std::to_string(index); key.size() <= 4; key.insert(0, "0")) {
    if (member(key) != nullptr) return find<Config>(key);
  }
  return std::nullopt;
}

void Config::allow_only(std::initializer_list<std::string_view> keys) const {
  for (const auto& item : object_->items()) {
    if (std::ranges::count(keys, item.key()) == 0) refuse(item.key(), "it is not supported");
  }
}

void Config::refuse(std::string_view key, std::string_view reason) const {
  const Json* value = member(key);
  const std::string shown = value == nullptr     ? "missing"
                            : value->is_object() ? "set"
                                                 : dump_json(*value).substr(0, 200);
  throw Error("{}{} is {}, but {}", prefix_, key, shown, reason);
}

}  // namespace quire::models
