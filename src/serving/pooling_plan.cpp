#include "serving/pooling_plan.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "hub/cache.h"
#include "models/sentence_settings.h"
#include "serving/model_text.h"
#include "serving/pooling.h"

namespace quire::serving {
namespace {

namespace fs = std::filesystem;
using models::Config;
using Convert = PoolingOptions::Convert;
using Last = PoolingModel::Activation;

constexpr std::string_view kClassTokens = "classifier_from_token";
constexpr std::string_view kModules = "modules.json";
constexpr std::string_view kFlag = "--pooler-config";

bool should_pool(const fs::path& folder, const Config& config, const PoolingOptions& options) {
  const bool generates = !models::implied_pooling(config);
  if (options.pools == false) {
    if (!generates) config.refuse("architectures", "--runner generate needs a language model");
    return false;
  }
  if (!generates || options.converts() || models::has_pooling_module(folder)) return true;
  if (options.pools && options.convert == Convert::none) {
    config.refuse("architectures", "a language model pools only with --convert embed or classify");
  }
  return options.pools.has_value();
}

std::optional<Last> named_activation(const std::optional<Config>& config, std::string_view key) {
  const auto name = config ? models::torch_class(*config, key) : std::nullopt;
  if (!name) return std::nullopt;
  if (name == "Identity") return Last::none;
  if (name == "Sigmoid") return Last::sigmoid;
  if (name == "Softmax") return Last::softmax;
  config->refuse(key, "Quire supports only torch's Identity, Sigmoid and Softmax");
}

// With its source.
std::pair<Last, std::string_view> class_activation(const Config& config,
                                                   const models::SentenceSettings& settings) {
  if (const auto problem = config.find<std::string>("problem_type")) {
    constexpr std::string_view kSource = "problem_type";
    if (problem == "regression") return {Last::none, kSource};
    if (problem == "multi_label_classification") return {Last::sigmoid, kSource};
    if (problem == "single_label_classification") return {Last::softmax, kSource};
    config.refuse("problem_type", "transformers has no such type");
  }
  if (const auto named = named_activation(settings.model, "activation_fn"))
    return {*named, "config_sentence_transformers.json"};
  std::optional<Last> named =
      named_activation(config.find<Config>("sentence_transformers"), "activation_fn");
  if (!named) named = named_activation(config, "sbert_ce_default_activation_function");
  return {named.value_or(Last::softmax), named ? "config.json" : ""};
}

// A language model that is made a classifier takes the logits of a few tokens as its classes'.
void take_class_tokens(const fs::path& folder, const Config& config, PoolingPlan& plan) {
  const auto words =
      config.find<std::vector<std::string>>(kClassTokens).value_or(std::vector<std::string>());
  const std::string method = config.flag("is_original_qwen3_reranker")
                                 ? "from_2_way_softmax"
                                 : config.find<std::string>("method").value_or("");
  plan.model.subtracts = method == "from_2_way_softmax";
  if (!plan.model.subtracts && method != "no_post_processing") {
    config.refuse("method", "classifier_from_token needs from_2_way_softmax or no_post_processing");
  }
  if (plan.model.subtracts && words.size() != 2) {
    config.refuse(kClassTokens, "from_2_way_softmax needs two tokens, for no and for yes");
  }
  const text::Tokenizer tokenizer = read_tokenizer(folder);
  for (const std::string& word : words) {
    int id = 0;
    while (id < tokenizer.size() && tokenizer.spelling(TokenId{id}) != word) ++id;
    if (id == tokenizer.size())
      config.refuse(kClassTokens, fmt::format("the tokenizer has no token \"{:.40}\"", word));
    plan.head.class_tokens.push_back(id);
  }
}

void plan_classes(const fs::path& folder, const Config& config,
                  const models::SentenceSettings& settings, PoolingPlan& plan) {
  if (!settings.dense.empty() || settings.normalizes) {
    throw Error("{} describes an embedding, which cannot be used as a classifier",
                (folder / "modules.json").string());
  }
  const bool from_tokens = config.has(kClassTokens);
  if (from_tokens) take_class_tokens(folder, config, plan);
  std::tie(plan.model.activation, plan.activation_source) = class_activation(config, settings);
  plan.model.joins_pairs =
      !config.flag("use_sep_token", config.flag("use_pad_token", !from_tokens));
}

void plan_embeddings(const Config& config, const models::SentenceSettings& settings,
                     PoolingPlan& plan) {
  plan.head.dense = settings.dense;
  PoolingModel& model = plan.model;
  model.activation = Last::unit_length;
  model.activates = !settings.pool || settings.normalizes;
  if (settings.pool) plan.activation_source = kModules;
  model.matryoshka_dimensions =
      config.find<std::vector<int>>("matryoshka_dimensions").value_or(std::vector<int>());
  model.matryoshka = config.flag("is_matryoshka") || !model.matryoshka_dimensions.empty();
}

void apply(const PoolingOptions& options, PoolingPlan& plan) {
  PoolingModel& model = plan.model;
  if (options.for_classes && options.for_classes != model.classifies) {
    throw Error("--pooler-config is for {}, which this model is not; see --convert",
                model.classifies ? "an embedding model" : "a classifier");
  }
  if (!model.classifies && (options.logit_mean != 0 || options.logit_sigma != 1)) {
    throw Error("--pooler-config sets logit_mean or logit_sigma, which need a classifier");
  }
  plan.head.pool = options.pool.value_or(plan.head.pool);
  model.activates = options.activates.value_or(model.activates);
  if (options.pool) plan.pool_source = kFlag;
  if (options.activates) plan.activation_source = kFlag;
  model.each_token = options.each_token;
  model.dimensions = options.dimensions;
  model.logit_mean = options.logit_mean;
  model.logit_sigma = options.logit_sigma;
}

std::string_view type_name(Pool pool) {
  return pool == Pool::first ? "CLS" : pool == Pool::mean ? "MEAN" : "LAST";
}

std::string_view activation_name(const PoolingModel& model) {
  if (!model.activates || model.activation == Last::none) return "none";
  if (model.activation == Last::unit_length) return "unit length";
  return model.activation == Last::softmax ? "softmax" : "sigmoid";
}

void log_choices(const PoolingPlan& plan) {
  const auto origin = [](std::string_view source) {
    return source.empty() ? std::string("by default") : fmt::format("from {}", source);
  };
  log::info("Pooling type: {}, {}. Activation: {}, {}", type_name(plan.head.pool),
            origin(plan.pool_source), activation_name(plan.model), origin(plan.activation_source));
  if (plan.pool_source.empty() && plan.head.pool == Pool::first && !plan.model.classifies) {
    log::warning(
        "This model has no Pooling module in a modules.json, so its embeddings are those of the "
        "first token (CLS). They are wrong if it was trained for another type: get its "
        "sentence-transformers files, or set --pooler-config.pooling_type to CLS, MEAN or LAST");
  }
  for (const std::string& habit : plan.unapplied) {
    log::warning("With this model, sentence-transformers {}. Quire does not", habit);
  }
}

}  // namespace

std::optional<PoolingPlan> plan_pooling(const fs::path& folder, const Config& config,
                                        const PoolingOptions& options) {
  if (!should_pool(folder, config, options)) {
    if (!options.configured) return std::nullopt;
    throw Error("--pooler-config is for a model that pools; add --runner pooling");
  }
  const models::SentenceSettings settings = models::read_sentence_settings(folder);
  PoolingPlan plan{.head = models::implied_pooling(config).value_or(models::Pooling{Pool::last}),
                   .context = settings.context,
                   .unapplied = settings.unapplied};
  if (options.converts()) plan.head.classifies = options.convert == Convert::classify;
  plan.head.pool = settings.pool.value_or(plan.head.pool);
  if (settings.pool) plan.pool_source = kModules;
  plan.model.classifies = plan.head.classifies;
  plan.model.lower_case = settings.lower_case;
  if (plan.head.classifies) {
    plan_classes(folder, config, settings, plan);
  } else {
    plan_embeddings(config, settings, plan);
  }
  if ((settings.scores_tokens || config.has(kClassTokens)) && plan.head.class_tokens.empty()) {
    throw Error(
        "a model with a LogitScore module or classifier_from_token needs both --convert classify "
        "and, in --hf-overrides, classifier_from_token and method");
  }
  if (!plan.head.classifies && !options.pool &&
      hub::lacks_listed_file(folder, std::string(kModules))) {
    throw Error(
        "the cached copy in {} lacks the model's modules.json, which says how it pools; start once "
        "with the Hub in reach, or set --pooler-config.pooling_type to CLS, MEAN or LAST",
        folder.string());
  }
  apply(options, plan);
  return plan;
}

void PoolingPlan::finish(const Config& config, models::Model& built) {
  if (context)
    built.usual_context = std::min(*context, built.usual_context.value_or(built.context));
  model.width = model.subtracts ? 1 : built.program[built.program.result].width;
  if (model.activation == Last::softmax && model.width == 1) model.activation = Last::sigmoid;
  const std::optional<Config> labels = config.find<Config>("id2label");
  for (int i = 0; model.classifies && i < model.width; ++i) {
    const auto label = labels ? labels->find<std::string>(std::to_string(i)) : std::nullopt;
    model.labels.push_back(label.value_or(fmt::format("LABEL_{}", i)));
  }
  try {
    if (model.dimensions) check_dimensions(model, *model.dimensions);
  } catch (const RequestError& fault) {
    throw Error("--pooler-config sets dimensions. {}", fault.what());
  }
  log_choices(*this);
}

}  // namespace quire::serving
