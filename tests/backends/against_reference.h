#pragma once

#include <algorithm>
#include <cmath>

#include "backends/reference/reference_backend.h"
#include "backends/targets.h"
#include "support/run_requests.h"

namespace quire::test {

// The relative error of one rounding. For fp32, that of a long sum and of a fast exponential.
inline double rounding_error(DType dtype) {
  if (dtype == DType::f32) return 0x1p-19;
  return dtype == DType::f16 ? 0x1p-11 : 0x1p-8;
}

inline void add_errors(std::span<const engine::ScoredToken> got,
                       std::span<const engine::ScoredToken> truth, std::vector<double>& errors) {
  for (size_t t = 0; t < got.size(); ++t) {
    EXPECT_EQ(got[t].token, truth[t].token);
    errors.push_back(std::abs(got[t].logprob - truth[t].logprob));
  }
}

// Logits are near 1 in size, and pass through a few dozen independent roundings.
inline void expect_small(const std::vector<double>& errors, const char* phase, double unit) {
  double mean = 0;
  for (const double error : errors) mean += error / static_cast<double>(errors.size());
  EXPECT_LT(mean, 4 * unit) << phase;
  EXPECT_LT(std::ranges::max(errors), 20 * unit) << phase;
}

// Generates on the target, then has the reference score the same tokens.
// `coarsest` is the error of any rounding that quantization adds.
inline void expect_as_reference(const Target& target, const Program& program,
                                const engine::SchedulerConfig& config,
                                std::vector<engine::Request> requests, double coarsest = 0) {
  const auto weights = models::random_weights();
  const auto executable = target.compile(program, *weights, config);
  const std::vector<Answer> answers = run_requests(*executable, config, requests).answers;

  for (size_t i = 0; i < requests.size(); ++i) {
    ASSERT_EQ(std::ssize(answers[i].tokens), requests[i].max_tokens);
    for (const auto& drawn : answers[i].tokens) requests[i].prompt.push_back(drawn.token);
    requests[i].sampling.prompt_logprobs = 0;
    requests[i].max_tokens = 0;
  }
  const auto oracle = reference::compile(
      program, *weights, {.dtype = target.dtype, .limits = config.limits, .media = config.media});
  const std::vector<Answer> truths = run_requests(*oracle, config, requests).answers;

  std::vector<double> prefill;
  std::vector<double> decode;
  for (size_t i = 0; i < requests.size(); ++i) {
    const std::span truth(truths[i].prompt_scores);
    add_errors(answers[i].prompt_scores, truth, prefill);
    add_errors(answers[i].tokens, truth.last(answers[i].tokens.size()), decode);
  }
  const double unit = std::max(rounding_error(target.dtype), coarsest);
  expect_small(prefill, "prefill", unit);
  expect_small(decode, "decode", unit);
}

}  // namespace quire::test
