#include "models/config.h"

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

// transformers 4 keeps the rotary base at the top and the scaling in `rope_scaling`. Version 5
// keeps both in `rope_parameters`. An override in either spelling must work on either file, and
// one that only sets the scaling must not lose the base.
void apply_overrides(Json& config, const Json& overrides) {
  if (Json& block = config["rope_parameters"]; block.is_object()) {
    if (block.size() == 1 && block.front().is_object()) block = Json(block.front());
    if (block.contains("rope_theta")) {
      Json base = block["rope_theta"];
      block.erase("rope_theta");
      config["rope_theta"] = std::move(base);
    }
  }
  if (overrides.contains("rope_scaling") || overrides.contains("rope_parameters")) {
    config.erase("rope_scaling");
    config.erase("rope_parameters");
  }
  if (overrides.contains("torch_dtype")) config.erase("dtype");
  config.update(overrides);
}

}  // namespace

Config::Config(std::shared_ptr<const Json> object, std::string prefix)
    : object_(std::move(object)), prefix_(std::move(prefix)) {}

Config Config::read(const std::filesystem::path& file, std::string_view overrides) {
  Json config = read_json(file);
  if (!config.is_object()) throw Error("{} does not hold a JSON object", file.string());
  if (!overrides.empty()) {
    const Json changes = parse_json(overrides);
    if (!changes.is_object()) throw Error("overrides of {} must be a JSON object", file.string());
    apply_overrides(config, changes);
  }
  return {std::make_shared<const Json>(std::move(config)), file.string() + ": "};
}

Config Config::parse(std::string_view text) {
  return {std::make_shared<const Json>(parse_json(text)), "config: "};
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
