#include "models/config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"

namespace quire::models {
namespace {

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
  static bool accepts(const Json& value) { return value.is_number(); }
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

// transformers 4 keeps the rotary base at the top and the scaling in `rope_scaling`. Version 5
// keeps both in `rope_parameters`, perhaps under a layer type. This moves the base to the top,
// where replacing the scaling cannot lose it.
Json with_rope_base_at_top(Json config) {
  for (const char* key : kRopeBlocks) {
    if (!config.contains(key) || !config[key].is_object()) continue;
    Json block = config[key].value("full_attention", config[key]);
    const bool has_base = block.contains("rope_theta") && !block["rope_theta"].is_null();
    if (has_base) {
      config["rope_theta"] = block["rope_theta"];
      block.erase("rope_theta");
    }
    if (has_base && block.empty()) {
      config.erase(key);
    } else {
      config[key] = std::move(block);
    }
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

}  // namespace

Config::Config(std::shared_ptr<const Json> object, std::string prefix)
    : object_(std::move(object)), prefix_(std::move(prefix)) {}

Config Config::read(const std::filesystem::path& file, std::string_view overrides) {
  Json config = with_rope_base_at_top(read_json(file));
  if (!config.is_object()) throw Error("{} does not hold a JSON object", file.string());
  if (!overrides.empty()) {
    const Json changes = parse_json(overrides);
    if (!changes.is_object()) throw Error("overrides of {} must be a JSON object", file.string());
    apply_overrides(config, with_rope_base_at_top(changes));
  }
  return {std::make_shared<const Json>(std::move(config)), file.string() + ": "};
}

Config Config::parse(std::string_view text) {
  return {std::make_shared<const Json>(with_rope_base_at_top(parse_json(text))), "config: "};
}

const Json* Config::member(std::string_view key) const {
  const auto found = object_->find(std::string(key));
  return found == object_->end() || found->is_null() ? nullptr : &*found;
}

Config Config::child(std::string_view key, const Json& value) const {
  if (!value.is_object()) refuse(key, "it must be an object");
  return {std::shared_ptr<const Json>(object_, &value), fmt::format("{}{}.", prefix_, key)};
}

bool Config::has(std::string_view key) const {
  const Json* value = member(key);
  return value != nullptr && !value->empty();
}

bool Config::is_null(std::string_view key) const {
  return object_->contains(std::string(key)) && member(key) == nullptr;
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
      elements.push_back(element.get<Element>());
    }
    return elements;
  } else {
    if (!Reader<T>::accepts(*value)) refuse(key, fmt::format("it must be {}", Reader<T>::kKind));
    return value->get<T>();
  }
}

template std::optional<bool> Config::find(std::string_view) const;
template std::optional<int> Config::find(std::string_view) const;
template std::optional<double> Config::find(std::string_view) const;
template std::optional<std::string> Config::find(std::string_view) const;
template std::optional<Config> Config::find(std::string_view) const;
template std::optional<std::vector<int>> Config::find(std::string_view) const;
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

bool Config::flag(std::string_view key) const { return find<bool>(key).value_or(false); }

void Config::refuse(std::string_view key, std::string_view reason) const {
  const Json* value = member(key);
  const std::string shown = value == nullptr     ? "missing"
                            : value->is_object() ? "set"
                                                 : dump_json(*value).substr(0, 200);
  throw Error("{}{} is {}, but {}", prefix_, key, shown, reason);
}

}  // namespace quire::models
