#include "cli/pooling_flags.h"

#include <cmath>
#include <limits>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/strings.h"
#include "cli/flags/json_words.h"
#include "cli/flags/values.h"

namespace quire::cli {
namespace {

using serving::PoolingOptions;
using Convert = PoolingOptions::Convert;

// A member of --pooler-config.
struct Setting {
  const std::string& key;
  const Json& value;

  void expect(bool holds, std::string_view what) const {
    if (!holds) throw Error("is not supported: {} must be {}", key, what);
  }

  std::string word() const { return value.is_string() ? lower_case(value.get<std::string>()) : ""; }

  float number() const {
    expect(value.is_number() && std::isfinite(value.get<float>()), "a number");
    return value.get<float>();
  }
};

void set_pooling_type(const Setting& setting, PoolingOptions& options) {
  const std::string type = setting.word();
  if (type == "cls") options.pool = Pool::first;
  if (type == "mean") options.pool = Pool::mean;
  if (type == "last") options.pool = Pool::last;
  if (type == "all") options.each_token = true;
  setting.expect(type == "cls" || type == "mean" || type == "last" || type == "all",
                 "CLS, MEAN, LAST or ALL");
}

void set_task(const Setting& setting, PoolingOptions& options) {
  std::string task = setting.word();
  if (task.starts_with("token_")) {
    options.each_token = true;
    task.erase(0, task.find('_') + 1);
  }
  setting.expect(task == "embed" || task == "classify",
                 "embed, token_embed, classify or token_classify");
  options.for_classes = task == "classify";
}

void apply(const Setting& setting, PoolingOptions& options) {
  const auto& [key, value] = setting;
  if (key == "pooling_type" || key == "seq_pooling_type") {
    set_pooling_type(setting, options);
  } else if (key == "tok_pooling_type") {
    setting.expect(setting.word() == "all", "ALL");
  } else if (key == "task") {
    set_task(setting, options);
  } else if (key == "use_activation" || key == "normalize" || key == "activation" ||
             key == "softmax") {
    setting.expect(value.is_boolean(), "true or false");
    options.activates = value.get<bool>();
  } else if (key == "dimensions") {
    setting.expect(
        value.is_number_integer() && value > 0 && value <= std::numeric_limits<int>::max(),
        "a positive integer");
    options.dimensions = value.get<int>();
  } else if (key == "logit_mean" || key == "logit_bias") {
    options.logit_mean = setting.number();
  } else if (key == "logit_sigma") {
    options.logit_sigma = setting.number();
    setting.expect(options.logit_sigma != 0, "other than 0");
  } else if (key != "enable_chunked_processing" || value != false) {
    throw Error("is not supported, as it sets {:.40}", key);
  }
}

Value pooler_config(PoolingOptions& options) {
  return {Shape::json, "JSON", "", [&options](const Words& words) {
            const Json settings = parse_json(parse_json_object(words.front()));
            for (const auto& [key, value] : settings.get_ref<const Json::object_t&>()) {
              if (value.is_null()) continue;
              options.configured = true;
              apply({key, value}, options);
            }
          }};
}

void settle(PoolingOptions& options, std::optional<bool> pools, Convert convert) {
  const bool clash = (pools && options.pools && pools != options.pools) ||
                     (convert != Convert::automatic && options.convert != Convert::automatic &&
                      convert != options.convert);
  if (pools) options.pools = pools;
  if (convert != Convert::automatic) options.convert = convert;
  if (clash || (options.pools == false && options.converts()))
    throw Error("contradicts another of --runner, --convert and --task");
}

struct Choice {
  std::string name;
  std::optional<bool> pools;
  Convert convert = Convert::automatic;
};

Value purpose(PoolingOptions& options, const std::vector<Choice>& choices) {
  Words names;
  for (const Choice& choice : choices) names.push_back(choice.name);
  return one_of(names, "auto", [&options, choices](size_t index) {
    settle(options, choices[index].pools, choices[index].convert);
  });
}

}  // namespace

FlagGroup pooling_flags(PoolingOptions& options) {
  using enum Convert;
  return {
      "Pooling",
      {
          {"--runner", purpose(options, {{"auto"}, {"generate", false}, {"pooling", true}}),
           "Whether the model gives text or vectors. auto goes by its architecture and its "
           "modules.json."},
          {"--convert",
           purpose(
               options,
               {{"auto"}, {"none", {}, none}, {"embed", {}, embed}, {"classify", {}, classify}}),
           "Use the model for embeddings, or as a classifier, whatever its architecture."},
          {"--pooler-config", pooler_config(options),
           "Wins over the model's own settings: pooling_type (CLS, MEAN, LAST or ALL), "
           "use_activation, dimensions, task, logit_mean and logit_sigma."},
          {"--task",
           purpose(options, {{"auto"},
                             {"generate", false},
                             {"embed", true, embed},
                             {"embedding", true, embed},
                             {"classify", true, classify},
                             {"score", true}}),
           "The older form of --runner and --convert."},
          {"--override-pooler-config", pooler_config(options),
           "The older name of --pooler-config."},
      }};
}

}  // namespace quire::cli
