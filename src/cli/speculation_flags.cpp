#include "cli/speculation_flags.h"

#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/log.h"
#include "cli/flags/values.h"
#include "models/config.h"
#include "program/speculation.h"

namespace quire::cli {
namespace {

using models::Config;
using serving::SpeculationOptions;
using Method = SpeculationOptions::Method;

constexpr int kMostCorpusTokens = 1 << 26;

constexpr auto kKeys = std::to_array<std::string_view>(
    {"method", "model", "revision", "quantization", "max_model_len", "num_speculative_tokens",
     "adaptive", "prompt_lookup_min", "prompt_lookup_max", "suffix_decoding_max_tree_depth",
     "suffix_decoding_max_cached_requests", "suffix_decoding_corpus_tokens",
     "suffix_decoding_max_spec_factor", "suffix_decoding_min_token_prob", "rejection_sample_method",
     "parallel_drafting"});

// These tune vLLM's own machinery, and no output depends on them.
constexpr auto kIgnoredKeys =
    std::to_array<std::string_view>({"attention_backend",
                                     "code_revision",
                                     "disable_by_batch_size",
                                     "disable_log_stats",
                                     "disable_logprobs",
                                     "disable_mqa_scorer",
                                     "disable_padded_drafter_batch",
                                     "draft_enable_eplb",
                                     "draft_lm_head_quantization",
                                     "draft_load_config",
                                     "draft_sample_method",
                                     "draft_temperature_scale",
                                     "draft_tensor_parallel_size",
                                     "enable_adaptive_verification",
                                     "enforce_eager",
                                     "index_share_for_mtp_iteration",
                                     "kv_cache_dtype",
                                     "moe_backend",
                                     "num_speculative_tokens_per_batch_size",
                                     "prefill_context_kv_only",
                                     "prefill_skip_draft_verification",
                                     "speculative_token_tree",
                                     "use_local_argmax_reduction"});

void check_keys(const Config& config) {
  for (const std::string& key : config.keys()) {
    if (!config.has(key) || std::ranges::count(kKeys, key) > 0) continue;
    if (std::ranges::count(kIgnoredKeys, key) == 0) config.refuse(key, "Quire has no such key");
    log::warning("Ignoring {} in --speculative-config: it has no meaning in Quire", key);
  }
  config.require("parallel_drafting", false, "parallel drafting is not supported");
  const auto rule = config.find<std::string>("rejection_sample_method").value_or("standard");
  if (rule != "standard" && rule != "strict" && rule != "probabilistic" && rule != "block")
    config.refuse("rejection_sample_method", "Quire accepts only the tokens that the model draws");
}

Lookup ngram_lookup(const Config& config) {
  const auto either = [&](const char* key, const char* other) {
    return config.bounded(config.has(key) ? key : other, Lookup::kLongest, 5);
  };
  const Lookup lookup{.shortest = either("prompt_lookup_min", "prompt_lookup_max"),
                      .longest = either("prompt_lookup_max", "prompt_lookup_min")};
  if (lookup.shortest > lookup.longest)
    config.refuse("prompt_lookup_min", "it must not be above prompt_lookup_max");
  return lookup;
}

template <typename T>
T within(const Config& config, const char* key, T fallback, T most) {
  const T value = config.find<T>(key).value_or(fallback);
  if (value < 0 || value > most) config.refuse(key, fmt::format("it must be from 0 to {}", most));
  return value;
}

Lookup suffix_lookup(const Config& config) {
  const int corpus = within(config, "suffix_decoding_corpus_tokens", 1 << 20, kMostCorpusTokens);
  const bool keeps = within(config, "suffix_decoding_max_cached_requests", 1, INT_MAX) > 0;
  return {
      .longest = config.bounded("suffix_decoding_max_tree_depth", Lookup::kLongest, 24),
      .votes = true,
      .drafts_per_token =
          static_cast<float>(within(config, "suffix_decoding_max_spec_factor", 1.0, 1e3)),
      .least_share = static_cast<float>(within(config, "suffix_decoding_min_token_prob", 0.1, 1.0)),
      .corpus_tokens = keeps ? corpus : 0};
}

void read_method(const Config& config, const std::string& served, SpeculationOptions& options) {
  std::string method = config.find<std::string>("method").value_or("");
  if (options.model == "ngram" || options.model == "[ngram]" || options.model == "suffix") {
    if (method.empty()) method = options.model == "suffix" ? "suffix" : "ngram";
    options.model.clear();
  }
  if (method == "ngram" || method == "ngram_gpu" || method == "suffix") {
    if (!options.model.empty()) config.refuse("model", "this method takes none");
    options.method = Method::lookup;
    options.lookup = method == "suffix" ? suffix_lookup(config) : ngram_lookup(config);
  } else if (method == "mtp" || method.ends_with("_mtp")) {
    if (!options.model.empty() && options.model != served)
      config.refuse("model", "an MTP head is taken from the checkpoint that is served");
    options.method = Method::mtp;
  } else if (method.empty() || method == "draft_model" || method == "eagle" || method == "eagle3") {
    if (options.model.empty())
      throw Error("--speculative-config needs a {}",
                  method.empty() ? "method or a model" : "model");
    options.method = method.empty()       ? Method::by_checkpoint
                     : method == "eagle"  ? Method::eagle
                     : method == "eagle3" ? Method::eagle3
                                          : Method::draft_model;
  } else {
    config.refuse("method", "Quire has only ngram, suffix, draft_model, eagle, eagle3 and mtp");
  }
}

SpeculationOptions read_options(const Config& config, const std::string& served) {
  check_keys(config);
  SpeculationOptions options{.adapts = config.flag("adaptive", true),
                             .model = config.find<std::string>("model").value_or(""),
                             .revision = config.find<std::string>("revision").value_or(""),
                             .quantization = config.find<std::string>("quantization").value_or("")};
  read_method(config, served, options);
  if (config.has("quantization") &&
      (options.method == Method::lookup || options.method == Method::mtp))
    log::warning(
        "Ignoring quantization in --speculative-config: this method has no checkpoint of its own");
  if (config.has("max_model_len")) options.context = config.count("max_model_len");
  if (config.has("num_speculative_tokens")) options.drafts = config.count("num_speculative_tokens");
  if (options.drafts > kMostDrafts) {
    log::warning("Lowering num_speculative_tokens to {}, the most that there can be", kMostDrafts);
    options.drafts = kMostDrafts;
  }
  return options;
}

}  // namespace

FlagGroup SpeculationFlags::group() {
  return {"Speculation",
          {
              {"--speculative-config -sc", json_object(config_),
               "Draft tokens ahead, and verify several in a step. The output stays the same. Its "
               "main keys are method, model and num_speculative_tokens."},
              {"--spec-method", any_text(method_, "METHOD"),
               "Short for its method: ngram, suffix, draft_model, eagle, eagle3 or mtp."},
              {"--spec-model", any_text(model_, "MODEL"), "Short for its model."},
              {"--spec-tokens", integer(drafts_, 1), "Short for its num_speculative_tokens."},
          }};
}

SpeculationOptions SpeculationFlags::options(const std::string& model) const {
  Json object = Json::object();
  const Json given = parse_json(config_.empty() ? "{}" : config_);
  for (const auto& [spelled, value] : given.items()) {
    std::string key = spelled;
    std::ranges::replace(key, '-', '_');
    if (!value.is_null()) object[key] = value;
  }
  const auto add = [&](const char* flag, const char* key, const auto& value) {
    if (value && !object.emplace(key, *value).second)
      throw UsageError("{} and --speculative-config both give {}", flag, key);
  };
  add("--spec-method", "method", method_);
  add("--spec-model", "model", model_);
  add("--spec-tokens", "num_speculative_tokens", drafts_);
  if (object.empty()) return {};
  try {
    return read_options(Config::from(std::move(object), "--speculative-config"), model);
  } catch (const Error& fault) {
    throw UsageError("{}", fault.what());
  }
}

}  // namespace quire::cli
