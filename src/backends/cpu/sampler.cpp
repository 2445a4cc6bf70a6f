#include "backends/cpu/sampler.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "program/mask.h"

namespace quire::cpu {
namespace {

constexpr auto kLikelier = [](const auto& left, const auto& right) {
  return left.logit != right.logit ? left.logit > right.logit : left.token < right.token;
};

constexpr float kLeastWeight = std::numeric_limits<float>::min();

void apply_mask(const uint32_t* mask, std::span<float> logits) {
  for (size_t first = 0; first < logits.size(); first += 32, ++mask) {
    const std::span run = logits.subspan(first, std::min<size_t>(32, logits.size() - first));
    if (*mask == 0) {
      std::ranges::fill(run, -kInfinity);
      continue;
    }
    for (uint32_t banned = ~*mask; banned != 0; banned &= banned - 1) {
      if (const size_t bit = std::countr_zero(banned); bit < run.size()) run[bit] = -kInfinity;
    }
  }
}

void weigh_rivals(const Kernels& kernels, std::span<float> logits, int first) {
  const float best = kernels.largest(logits.first(first));
  double odds = 0;
  for (const float logit : logits.subspan(first)) odds += std::exp(logit - best);
  if (odds > 1) std::ranges::fill(logits.first(first), -kInfinity);
}

}  // namespace

Sampler::Result Sampler::sample(std::span<const float> logits, const Batch::Output& request,
                                std::span<const uint32_t> masks) {
  const Sampling& sampling = request.row->sampling;
  TokenId token = request.row->tokens[request.next_position];
  if (request.draws) {
    const std::span<const float> adjusted = adjust(logits, request, masks);
    const std::optional<Cutoff> cutoff = weigh(adjusted, sampling);
    token = cutoff ? pick(cutoff->weight, uniform_draw(sampling.seed, request.next_position))
                   : first_best(kernels_, adjusted);
    if (sampling.reports_processed())
      logits = cutoff ? process(adjusted, sampling.temperature, *cutoff) : adjusted;
  }

  Result result{.output = {.token = token}};
  const int alternatives = request.draws ? sampling.logprobs : sampling.prompt_logprobs;
  if (alternatives != Sampling::kNoLogprobs)
    add_logprobs(logits, alternatives, request.draws && sampling.reports_logits(), result);
  return result;
}

std::span<const float> Sampler::adjust(std::span<const float> logits, const Batch::Output& request,
                                       std::span<const uint32_t> masks) {
  const bool has_penalties = request.row->sampling.has_penalties();
  const bool has_mask = request.mask != Span::kNoMask;
  const int rivals = request.row->sampling.rivals;
  if (request.biases.empty() && !has_penalties && !has_mask && rivals == 0) return logits;
  adjusted_.assign(logits.begin(), logits.end());
  if (has_mask)
    apply_mask(
        &masks[static_cast<size_t>(request.mask) * mask_words(static_cast<int>(logits.size()))],
        adjusted_);
  for (const auto& [token, bias] : request.biases) adjusted_[raw(token)] += bias;
  if (has_penalties) penalize(*request.row, request.next_position);
  if (rivals > 0) weigh_rivals(kernels_, adjusted_, rivals);
  return adjusted_;
}

void Sampler::penalize(const Row& row, int length) {
  const Sampling& sampling = row.sampling;
  counts_.resize(adjusted_.size());
  // A token that has appeared counts one more than its appearances in the output.
  for (int position = 0; position < length; ++position) {
    int32_t& count = counts_[raw(row.tokens[position])];
    count = std::max(count, 1) + (position >= row.prompt_length ? 1 : 0);
  }
  for (const TokenId token : row.tokens.first(length)) {
    const int32_t in_output = std::exchange(counts_[raw(token)], 0) - 1;
    if (in_output < 0) continue;  // It has had its turn.
    float& logit = adjusted_[raw(token)];
    logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    if (in_output > 0) {
      logit -= sampling.frequency_penalty * static_cast<float>(in_output);
      logit -= sampling.presence_penalty;
    }
  }
}

TokenId first_best(const Kernels& kernels, std::span<const float> logits) {
  const size_t first =
      kernels.find_above(logits, std::nextafter(kernels.largest(logits), -kInfinity));
  return static_cast<TokenId>(first < logits.size() ? first : 0);
}

// Fills `weights_`, unless the draw is greedy.
std::optional<Sampler::Cutoff> Sampler::weigh(std::span<const float> logits,
                                              const Sampling& sampling) {
  if (sampling.temperature == 0) return std::nullopt;
  const float top = kernels_.largest(logits);
  if (std::isinf(top)) return std::nullopt;

  float least_logit = -kInfinity;
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(logits)) {
    least_logit = logit_at_rank(logits, sampling.top_k);
  }
  const float factor = std::min(1 / sampling.temperature, std::numeric_limits<float>::max());
  weights_.resize(logits.size());
  kernels_.exponentiate(logits, top, factor, least_logit, weights_.data());

  float floor = std::clamp(sampling.min_p, kLeastWeight, 1.F);
  if (sampling.top_p < 1) floor = nucleus_floor(floor, sampling.top_p);
  return Cutoff{least_logit, floor};
}

// Counted from 1. Far down, a bisection over all floats is faster than collecting candidates.
float Sampler::logit_at_rank(std::span<const float> logits, int rank) {
  constexpr int kMostCollected = 1024;
  if (rank <= kMostCollected) return most_likely(logits, rank).back().logit;

  // Floats are numbered in their order, from 0 for zero.
  const auto numbered = [](int64_t number) {
    const auto size = std::bit_cast<float>(static_cast<uint32_t>(std::abs(number)));
    return number < 0 ? -size : size;
  };
  int64_t enough = std::bit_cast<uint32_t>(kInfinity);
  int64_t too_low = -enough - 1;
  while (enough - too_low > 1) {
    const int64_t middle = too_low + (enough - too_low) / 2;
    (kernels_.count_above(logits, numbered(middle)) < rank ? enough : too_low) = middle;
  }
  return numbered(enough);
}

// `logits` may be `adjusted_` itself. A weight that is merely too small for a float drops nothing.
std::span<const float> Sampler::process(std::span<const float> logits, float temperature,
                                        Cutoff cutoff) {
  adjusted_.resize(logits.size());
  for (size_t i = 0; i < logits.size(); ++i) {
    const bool too_light = cutoff.weight > kLeastWeight && weights_[i] < cutoff.weight;
    adjusted_[i] = too_light || logits[i] < cutoff.logit ? -kInfinity : logits[i] / temperature;
  }
  return adjusted_;
}

// The largest weight such that the tokens which reach it hold `top_p` of those that reach `floor`.
// Positive floats are ordered as their bits, so a bisection finds it exactly, without a sort.
float Sampler::nucleus_floor(float floor, float top_p) {
  const double total = kernels_.sum_at_least(weights_, floor);
  const double wanted = top_p * total;
  // Tokens as light as this, all together, weigh less than what is to be dropped.
  const double negligible = (total - wanted) / static_cast<double>(weights_.size()) / 2;
  floor = std::max(floor, static_cast<float>(negligible));
  heavy_.resize(weights_.size());
  const auto heavy =
      std::span(heavy_).first(kernels_.copy_at_least(weights_, floor, heavy_.data()));

  auto enough = std::bit_cast<uint32_t>(floor);
  auto too_high = std::bit_cast<uint32_t>(1.F) + 1;
  while (too_high - enough > 1) {
    const uint32_t middle = enough + (too_high - enough) / 2;
    const bool holds = kernels_.sum_at_least(heavy, std::bit_cast<float>(middle)) >= wanted;
    (holds ? enough : too_high) = middle;
  }
  return std::bit_cast<float>(enough);
}

// Finds the run of tokens in which the running sum crosses the draw, and then the token.
TokenId Sampler::pick(float floor, double uniform) {
  constexpr size_t kRun = 256;
  const auto run_at = [&](size_t first) {
    return std::span(weights_).subspan(first, std::min(kRun, weights_.size() - first));
  };
  run_ends_.clear();
  double total = 0;
  for (size_t first = 0; first < weights_.size(); first += kRun) {
    total += kernels_.sum_at_least(run_at(first), floor);
    run_ends_.push_back(total);
  }
  const double target = uniform * total;
  const size_t run =
      std::upper_bound(run_ends_.begin(), run_ends_.end() - 1, target) - run_ends_.begin();

  // Should rounding leave the sum short of the target, the run's last kept token is drawn.
  double sum = run == 0 ? 0 : run_ends_[run - 1];
  size_t drawn = run * kRun;
  for (size_t token = drawn; const float weight : run_at(run * kRun)) {
    if (weight >= floor) {
      drawn = token;
      sum += weight;
      if (sum > target) break;
    }
    ++token;
  }
  return static_cast<TokenId>(drawn);
}

void Sampler::add_logprobs(std::span<const float> logits, int alternatives, bool as_logits,
                           Result& result) {
  const float top = kernels_.largest(logits);
  weights_.resize(logits.size());
  kernels_.exponentiate(logits, top, 1, -kInfinity, weights_.data());
  const double log_total = std::log(kernels_.sum_at_least(weights_, 0));
  const auto logprob = [&](double logit) {
    return static_cast<float>(as_logits ? logit : logit - top - log_total);
  };

  const float own = logits[raw(result.output.token)];
  result.output.logprob = logprob(own);
  result.output.rank = kernels_.count_above(logits, own) + 1;
  if (alternatives == 0) return;

  const auto best = most_likely(logits, std::min<size_t>(alternatives, logits.size()));
  std::ranges::sort(best, kLikelier);
  for (const auto& [logit, token] : best) {
    result.alternatives.push_back({TokenId{token}, logprob(logit)});
  }
}

// In no order, except that the least likely is last. Candidates are collected in one scan and
// thinned out now and then, after which the scan skips whatever cannot beat those that are left.
std::span<Sampler::Candidate> Sampler::most_likely(std::span<const float> logits, size_t count) {
  const auto thin_out = [&] {
    std::ranges::nth_element(candidates_, candidates_.begin() + static_cast<ptrdiff_t>(count - 1),
                             kLikelier);
    candidates_.resize(count);
    return candidates_.back().logit;
  };
  candidates_.clear();
  size_t token = 0;
  for (; token < count; ++token) {
    const float logit = std::isnan(logits[token]) ? -kInfinity : logits[token];
    candidates_.push_back({logit, static_cast<int32_t>(token)});
  }
  float bound = thin_out();
  while ((token += kernels_.find_above(logits.subspan(token), bound)) < logits.size()) {
    candidates_.push_back({logits[token], static_cast<int32_t>(token)});
    if (candidates_.size() == 2 * count) bound = thin_out();
    ++token;
  }
  thin_out();
  return candidates_;
}

}  // namespace quire::cpu
