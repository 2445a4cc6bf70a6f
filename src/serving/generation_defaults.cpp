#include "serving/generation_defaults.h"

#include <limits>
#include <map>
#include <set>
#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "hub/gguf.h"

namespace quire::serving {
namespace {

constexpr double kLargest = std::numeric_limits<int>::max();
constexpr double kAboveZero = std::numeric_limits<float>::min();

// One source of settings, with the name that errors call it by.
class Settings {
 public:
  Settings(Json object, std::string name) : object_(std::move(object)), name_(std::move(name)) {
    if (!object_.is_object()) throw Error("{} must hold a JSON object", name_);
  }

  void read_sampling(GenerationDefaults& defaults, bool caps) {
    Sampling& sampling = defaults.sampling;
    read("temperature", 0, kLargest, sampling.temperature);
    read("top_p", kAboveZero, 1, sampling.top_p);
    read("top_k", -1, kLargest, sampling.top_k);
    read("min_p", 0, 1, sampling.min_p);
    read("repetition_penalty", kAboveZero, kLargest, sampling.repetition_penalty);
    if (int limit = 0; read("max_new_tokens", 1, kLargest, limit)) {
      defaults.max_tokens = limit;
      defaults.caps_max_tokens = caps;
      if (caps) log::info("No request gets more than {} tokens, whatever it asks for", limit);
    }
  }

  void read_penalties(Sampling& sampling) {
    read("presence_penalty", -2, 2, sampling.presence_penalty);
    read("frequency_penalty", -2, 2, sampling.frequency_penalty);
  }

  void refuse_unread() const {
    for (const auto& [key, value] : object_.get_ref<const Json::object_t&>()) {
      if (!value.is_null() && !known_.contains(key)) {
        throw Error("{}: {:.100} is not supported", name_, key);
      }
    }
  }

  void read_eos_tokens(GenerationDefaults& defaults) {
    const Json* ids = find("eos_token_id");
    if (ids == nullptr) return;
    defaults.eos_tokens.clear();
    for (const Json& id : *ids) {  // A lone number iterates over itself.
      defaults.eos_tokens.push_back(
          TokenId{static_cast<int>(checked("eos_token_id", id, -1, kLargest))});
    }
  }

 private:
  const Json* find(const char* key) {
    known_.emplace(key);
    const auto member = object_.find(key);
    return member == object_.end() || member->is_null() ? nullptr : &*member;
  }

  double checked(const char* key, const Json& value, double low, double high) const {
    if (!value.is_number() || value.get<double>() < low || value.get<double>() > high) {
      throw Error("{}: {} cannot be {}", name_, key, dump_json(value));
    }
    return value.get<double>();
  }

  template <typename T>
  bool read(const char* key, double low, double high, T& out) {
    const Json* value = find(key);
    if (value == nullptr) return false;
    out = static_cast<T>(checked(key, *value, low, high));
    log::info("Requests default to {} {}, from {}", key, out, name_);
    return true;
  }

  Json object_;
  std::string name_;
  std::set<std::string> known_;  // The keys that have been looked for.
};

Settings parse_overrides(const std::string& text) {
  const std::string name = "the override of the generation config";
  Json overrides;
  try {
    overrides = parse_json(text);
  } catch (const Error& fault) {
    throw Error("{} is not valid JSON: {}", name, fault.what());
  }
  return {std::move(overrides), name};
}

// The converter copies these from generation_config.json.
Settings read_gguf_settings(const std::filesystem::path& file) {
  constexpr std::string_view kPrefix = "general.sampling.";
  const std::map<std::string, std::string> names{{"temp", "temperature"},
                                                 {"top_p", "top_p"},
                                                 {"top_k", "top_k"},
                                                 {"min_p", "min_p"},
                                                 {"penalty_repeat", "repetition_penalty"}};
  const Json stated = hub::Gguf(file).metadata(kPrefix);
  Json settings = Json::object();
  for (const auto& [key, value] : stated.get_ref<const Json::object_t&>()) {
    if (const auto name = names.find(key.substr(kPrefix.size())); name != names.end()) {
      settings[name->second] = value;
    } else {
      log::warning("{:.100} in {} has no effect", key, file.string());
    }
  }
  return {std::move(settings), file.string()};
}

}  // namespace

GenerationDefaults read_generation_defaults(const std::filesystem::path& model,
                                            const GenerationOptions& options) {
  GenerationDefaults defaults;
  const bool custom = !options.folder.empty();
  const auto file = (custom ? options.folder : model) / "generation_config.json";
  if (custom || std::filesystem::exists(file)) {
    Settings config(read_json(file), file.string());
    config.read_eos_tokens(defaults);
    if (options.use_config) config.read_sampling(defaults, custom);
  } else if (options.use_config && hub::is_gguf(model)) {
    read_gguf_settings(model).read_sampling(defaults, false);
  }
  if (!options.overrides.empty()) {
    Settings overrides = parse_overrides(options.overrides);
    overrides.read_eos_tokens(defaults);
    overrides.read_sampling(defaults, true);
    overrides.read_penalties(defaults.sampling);
    overrides.refuse_unread();
  }
  return defaults;
}

}  // namespace quire::serving
