#include "serving/planner.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"

namespace quire::serving {
namespace {

// Dividing by less would overflow, and the draw is as good as greedy here already.
constexpr float kMinTemperature = 0.01F;

// A small request can ask for much, since each choice gets its own copy of the prompt.
constexpr size_t kMaxEntries = size_t{1} << 24;

// Returns the entries that are left for the output.
size_t check_size(const Request& request, const engine::Request& common) {
  if (request.prompts.empty()) throw RequestError("prompts", "There is no prompt.");
  const size_t choices = request.prompts.size() * request.choices;
  const char* field = request.choices > 1 ? "choices" : "prompts";
  if (choices > kMaxChoices) {
    throw RequestError(field,
                       "The request asks for {} choices over all its prompts; the limit is {}.",
                       choices, kMaxChoices);
  }
  const size_t per_token = request.prompt_logprobs ? 2 + common.sampling.prompt_logprobs : 1;
  size_t entries = choices * (common.biases.size() + common.stop_tokens.size());
  for (const auto& prompt : request.prompts) entries += prompt.size() * per_token * request.choices;
  if (entries > kMaxEntries) {
    throw RequestError(field,
                       "The request's choices hold {} prompt tokens, prompt logprobs and biases in "
                       "all; the limit is {}.",
                       entries, kMaxEntries);
  }
  return kMaxEntries - entries;
}

// Logprobs that are gathered stay in memory to the end. A default length yields to that.
void fit_logprobs(const Request& request, int alternatives, size_t entries, std::span<int> limits) {
  const size_t per_token = size_t{2} + alternatives;
  const auto most = static_cast<int>(entries / (per_token * limits.size() * request.choices));
  for (int& limit : limits) {
    if (limit <= most) continue;
    if (request.max_tokens || most < std::max(request.min_tokens, 1)) {
      throw RequestError("max_tokens",
                         "The reply has room for the logprobs of {} tokens in each choice. Ask for "
                         "fewer tokens, choices or alternatives, or for a stream.",
                         most);
    }
    limit = most;
  }
}

}  // namespace

void check_tokens(std::span<const TokenId> tokens, int vocab_size, const std::string& field) {
  for (const TokenId token : tokens) {
    if (raw(token) < 0 || raw(token) >= vocab_size) {
      throw RequestError(field, "Token id {} is out of vocabulary: ids run from 0 to {}.",
                         raw(token), vocab_size - 1);
    }
  }
}

RequestError blame_prompt(const RequestError& fault, size_t index, size_t prompts) {
  if (prompts == 1) return fault;
  return {fault.field(), "{} This is about the prompt at index {}.", fault.what(), index};
}

Planner::Planner(Model model, const Options& options)
    : model_(std::move(model)),
      max_logprobs_(options.max_logprobs < 0 ? model_.vocab_size : options.max_logprobs),
      next_seed_(scramble(options.seed)) {
  std::vector<TokenId>& eos = model_.defaults.eos_tokens;
  if (model_.main_eos) eos.push_back(*model_.main_eos);
  std::erase_if(eos, [&](TokenId id) { return raw(id) < 0 || raw(id) >= model_.vocab_size; });
  if (!model_.main_eos && !eos.empty()) model_.main_eos = eos.front();
}

void Planner::truncate(Request& request) const {
  if (!request.truncation.tokens) return;
  int keep = *request.truncation.tokens;
  if (keep == Truncation::kWhatFits) {
    keep = model_.context - request.max_tokens.value_or(request.default_max_tokens.value_or(1));
    if (keep < 1 && request.max_tokens) {
      throw RequestError("max_tokens",
                         "This model's maximum context length is {} tokens. However, you requested "
                         "{} output tokens, which leaves no room for a prompt.",
                         model_.context, *request.max_tokens);
    }
    keep = std::max(keep, 1);
  }
  for (size_t i = 0; i < request.prompts.size(); ++i) {
    std::vector<TokenId>& prompt = request.prompts[i];
    if (std::ssize(prompt) <= keep) continue;
    if (!request.media.empty() && !request.media[i].inserts.empty()) {
      throw RequestError("prompts",
                         "The prompt has {} tokens, and one with images or video cannot be "
                         "truncated to {}. Please shorten it.",
                         prompt.size(), keep);
    }
    if (!request.truncation.keep_start) prompt.erase(prompt.begin(), prompt.end() - keep);
    prompt.resize(keep);
  }
}

std::vector<engine::Request> Planner::plan(const Request& request) {
  // A structure may end too soon for min_tokens, so its constraint sees to that.
  engine::Request common{.sampling = sampling(request),
                         .biases = biases(request),
                         .min_tokens = request.structure ? 0 : request.min_tokens,
                         .stop_tokens = stop_tokens(request),
                         .early_bans = model_.defaults.eos_tokens,
                         .priority = request.priority,
                         .cache_salt = request.cache_salt,
                         .adapter = request.adapter};
  std::vector<int> limits;
  for (const std::vector<TokenId>& prompt : request.prompts) {
    try {
      if (prompt.empty()) throw RequestError("prompts", "The prompt cannot be empty.");
      check_tokens(prompt, model_.vocab_size, "prompts");
      limits.push_back(output_limit(request, std::ssize(prompt)));
    } catch (const RequestError& fault) {
      throw blame_prompt(fault, limits.size(), request.prompts.size());
    }
  }
  const size_t entries_left = check_size(request, common);
  if (request.logprobs && !request.streams) {
    fit_logprobs(request, common.sampling.logprobs, entries_left, limits);
  }

  std::vector<engine::Request> sequences;
  for (size_t i = 0; i < request.prompts.size(); ++i) {
    common.prompt = request.prompts[i];
    common.max_tokens = limits[i];
    if (!request.media.empty()) common.media = request.media[i];
    if (model_.needs_source && !common.media.source)
      throw RequestError("prompts", "This model transcribes, so a prompt needs audio.");
    for (int choice = 0; choice < request.choices; ++choice) {
      common.sampling.seed = request.seed ? *request.seed + choice : scramble(next_seed_++);
      sequences.push_back(common);
    }
  }
  return sequences;
}

Sampling Planner::sampling(const Request& request) const {
  const Sampling& usual = model_.defaults.sampling;
  Sampling result{
      .repetition_penalty = request.repetition_penalty.value_or(usual.repetition_penalty),
      .presence_penalty = request.presence_penalty.value_or(usual.presence_penalty),
      .frequency_penalty = request.frequency_penalty.value_or(usual.frequency_penalty),
      .logprobs = alternatives(request.logprobs, "logprobs"),
      .prompt_logprobs = alternatives(request.prompt_logprobs, "prompt_logprobs")};
  if (const float temperature = request.temperature.value_or(usual.temperature); temperature > 0) {
    result.temperature = std::max(temperature, kMinTemperature);
    result.top_p = request.top_p.value_or(usual.top_p);
    result.min_p = request.min_p.value_or(usual.min_p);
    const int top_k = request.top_k.value_or(usual.top_k);
    result.top_k = top_k > 0 && top_k < model_.vocab_size ? top_k : 0;
  }
  return result;
}

int32_t Planner::alternatives(std::optional<int> asked, const std::string& field) const {
  if (!asked) return Sampling::kNoLogprobs;
  const int count = *asked == kWholeVocabulary ? model_.vocab_size : *asked;
  if (count > max_logprobs_) {
    throw RequestError(field, "Requested {} alternatives for each token; the limit is {}.", count,
                       max_logprobs_);
  }
  return std::min(count, model_.vocab_size);
}

std::vector<TokenBias> Planner::biases(const Request& request) const {
  std::map<TokenId, float> last;
  for (const auto& [token, bias] : request.biases) {
    check_tokens({&token, 1}, model_.vocab_size, "biases");
    last[token] = bias;
  }
  std::vector<TokenBias> result;
  result.reserve(last.size());
  for (const auto& [token, bias] : last) result.push_back({token, bias});
  return result;
}

std::vector<TokenId> Planner::stop_tokens(const Request& request) const {
  check_tokens(request.stop_tokens, model_.vocab_size, "stop_tokens");
  std::set<TokenId> all(request.stop_tokens.begin(), request.stop_tokens.end());
  const std::vector<TokenId>& eos = model_.defaults.eos_tokens;
  if (!request.ignore_eos) all.insert(eos.begin(), eos.end());
  return {all.begin(), all.end()};
}

int Planner::output_limit(const Request& request, int64_t prompt_length) const {
  const int64_t room = model_.context - prompt_length;
  if (room < (request.max_tokens == 0 ? 0 : 1)) {
    throw RequestError("prompts",
                       "This model's maximum context length is {} tokens. However, the prompt has "
                       "{} input tokens, which leaves no room for output. Please shorten it.",
                       model_.context, prompt_length);
  }
  if (request.max_tokens > room) {
    throw RequestError(
        "max_tokens",
        "This model's maximum context length is {} tokens. However, you requested {} "
        "output tokens and the prompt has {} input tokens, {} in all. Please reduce "
        "either.",
        model_.context, *request.max_tokens, prompt_length, *request.max_tokens + prompt_length);
  }
  const int usual = model_.defaults.max_tokens.value_or(model_.context);
  int limit = request.max_tokens.value_or(request.default_max_tokens.value_or(usual));
  limit = std::min(limit, static_cast<int>(room));
  if (model_.defaults.caps_max_tokens) limit = std::min(limit, usual);
  if (request.min_tokens > limit) {
    throw RequestError("min_tokens",
                       "At least {} tokens are asked for, but at most {} are allowed.",
                       request.min_tokens, limit);
  }
  return limit;
}

}  // namespace quire::serving
