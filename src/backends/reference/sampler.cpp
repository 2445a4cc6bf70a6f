#include "backends/reference/sampler.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <numeric>

#include "program/mask.h"

namespace quire::reference {
namespace {

constexpr float kDropped = -std::numeric_limits<float>::infinity();

void penalize(std::vector<float>& logits, const Sampling& sampling, std::span<const TokenId> tokens,
              int prompt_length) {
  std::map<TokenId, int> output_counts;
  for (int i = 0; i < std::ssize(tokens); ++i)
    output_counts[tokens[i]] += i >= prompt_length ? 1 : 0;
  for (const auto& [token, count] : output_counts) {
    float& logit = logits[raw(token)];
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    logit -= sampling.frequency_penalty * static_cast<float>(count);
    if (count > 0) logit -= sampling.presence_penalty;
  }
}

void weigh_rivals(std::span<float> logits, int first) {
  const double best = std::ranges::max(logits.first(first));
  double odds = 0;
  for (const float logit : logits.subspan(first)) odds += std::exp(logit - best);
  if (odds > 1) std::ranges::fill(logits.first(first), kDropped);
}

// The smallest weight that is kept. The largest weight is 1.
double find_cutoff(std::vector<double> weights, const Sampling& sampling) {
  std::ranges::sort(weights, std::greater());
  double cutoff = sampling.min_p;
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(weights)) {
    cutoff = std::max(cutoff, weights[sampling.top_k - 1]);
  }
  if (sampling.top_p >= 1) return cutoff;
  std::erase_if(weights, [&](double weight) { return weight < cutoff; });
  double wanted = sampling.top_p * std::reduce(weights.begin(), weights.end());
  for (const double weight : weights) {
    wanted -= weight;
    if (wanted <= 0) return weight;
  }
  return cutoff;
}

}  // namespace

Draw draw(std::span<const float> logits, const Sampling& sampling,
          std::span<const TokenBias> biases, std::span<const TokenId> tokens, int prompt_length,
          std::span<const uint32_t> mask) {
  std::vector<float> scores(logits.begin(), logits.end());
  for (int id = 0; id < std::ssize(scores); ++id) {
    if (!mask.empty() && !allows(mask.data(), TokenId{id})) scores[id] = kDropped;
  }
  for (const auto& [token, bias] : biases) scores[raw(token)] += bias;
  penalize(scores, sampling, tokens, prompt_length);
  if (sampling.rivals > 0) weigh_rivals(scores, sampling.rivals);
  const auto best = std::ranges::max_element(scores);
  const auto greedy = static_cast<TokenId>(best - scores.begin());
  if (sampling.temperature == 0) return {greedy, scores};

  std::vector<double> weights;
  weights.reserve(scores.size());
  for (const double score : scores)
    weights.push_back(std::exp((score - *best) / sampling.temperature));
  const double cutoff = find_cutoff(weights, sampling);
  for (size_t id = 0; id < weights.size(); ++id) {
    scores[id] = weights[id] < cutoff ? kDropped : scores[id] / sampling.temperature;
    if (weights[id] < cutoff) weights[id] = 0;
  }

  double remaining = uniform_draw(sampling.seed, static_cast<int32_t>(tokens.size())) *
                     std::reduce(weights.begin(), weights.end());
  for (size_t id = 0; id < weights.size(); ++id) {
    remaining -= weights[id];
    if (remaining < 0) return {static_cast<TokenId>(id), scores};
  }
  return {greedy, scores};
}

void report(std::span<const float> logits, TokenId token, int alternatives, StepResult& result,
            bool as_logits) {
  Output& output = result.outputs.emplace_back(Output{token});
  if (alternatives == Sampling::kNoLogprobs) return;

  const double top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  const auto logprob = [&](int id) {
    return as_logits ? logits[id] : static_cast<float>(logits[id] - top - std::log(total));
  };
  output.logprob = logprob(raw(token));
  output.rank = 1 + static_cast<int32_t>(std::ranges::count_if(
                        logits, [&](float logit) { return logit > logits[raw(token)]; }));

  std::vector<int> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::stable_sort(ids, std::greater(), [&](int id) { return logits[id]; });
  output.alternatives = {static_cast<int32_t>(result.alternatives.size()), alternatives};
  for (const int id : std::span(ids).first(alternatives)) {
    result.alternatives.push_back({TokenId{id}, logprob(id)});
  }
}

}  // namespace quire::reference
