#pragma once

// One unit of work for a back end. Every record is plain data, so a step can be copied to a device
// or sent to another process as it is.
//
// A running request owns a row on the device, which holds its tokens, its page table and its
// Sampling. A drawn token is appended to the row on the device, so the next step can be launched
// before the host has seen it.

#include <cstdint>
#include <span>
#include <vector>

#include "base/ids.h"
#include "program/sampling.h"

namespace quire {

// A stretch of one of the flat arrays of a Step or a StepResult.
struct Range {
  int32_t first = 0;
  int32_t count = 0;

  template <typename T>
  std::span<const T> of(const std::vector<T>& all) const {
    return std::span(all).subspan(first, count);
  }
};

// Gives a row to a request, replacing what it held.
struct RowSetup {
  RowId row;
  Range tokens;  // In Step::tokens: the prompt, then any output from before a preemption.
  int32_t prompt_length;
  Sampling sampling;
};

// Sets entry `index` of a row's page table. That page holds positions from index * page_size on.
struct PageGrant {
  RowId row;
  int32_t index;
  PageId page;
};

// Runs a row's tokens [position, position + length) through the model. A step has at most one span
// for a row. Earlier positions are in the cache, or in shared pages that another span of this step
// fills. That span is then longer than one token, so pure decoding has no such dependency.
struct Span {
  static constexpr int32_t kNoMask = -1;

  RowId row;
  int32_t position;
  int32_t length;
  // The last `outputs` tokens of the span yield logits. Each of these outputs scores the token
  // that follows it in the row, except that the last draws that token if `draws` is set.
  int32_t outputs;
  bool draws;
  Range biases;            // In Step::biases, for the draw. No token appears twice.
  int32_t mask = kNoMask;  // Which of the step's masks limits the draw.
};

// Setups apply first, then grants, then the spans run.
struct Step {
  std::vector<RowSetup> setups;
  std::vector<PageGrant> grants;
  std::vector<Span> spans;
  std::vector<TokenId> tokens;
  std::vector<TokenBias> biases;
  int32_t masks = 0;  // How many are to follow. They depend on tokens that are still being drawn.
};

struct TokenLogprob {
  TokenId token;
  float logprob;

  bool operator==(const TokenLogprob&) const = default;
};

struct Output {
  TokenId token;  // Drawn or scored.
  // The rest is set only if the row's Sampling asks for logprobs of this kind of output.
  float logprob = 0;
  int32_t rank = 0;    // One more than the number of tokens with a larger logit.
  Range alternatives;  // In StepResult::alternatives: most likely first, equals by rising id.
};

struct StepResult {
  std::vector<Output> outputs;  // In the order of the spans.
  std::vector<TokenLogprob> alternatives;
};

}  // namespace quire
