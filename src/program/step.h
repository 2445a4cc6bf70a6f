#pragma once

// One unit of work for a back end. Every record is plain data, so a step can be copied to a device
// or sent to another process as it is.
//
// A running request owns a row on the device, which holds its tokens, its page tables and its
// Sampling. A drawn token is appended to the row on the device, so the next step can be launched
// before the host has seen it.

#include <cstdint>
#include <limits>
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

inline constexpr int32_t kOneSegment = std::numeric_limits<int32_t>::max();

// Gives a row to a request, replacing what it held.
struct RowSetup {
  RowId row;
  Range tokens;  // In Step::tokens: the prompt, then any output from before a preemption.
  int32_t prompt_length;
  Sampling sampling;
  int32_t second_segment = kOneSegment;  // Where the second text of a pair starts.
};

// Sets entry `index` of one of a row's page tables, which CacheLayout describes.
struct PageGrant {
  RowId row;
  int32_t index;
  PageId page;
  int32_t table = 0;
};

// Which of a row's two banks has its recurrent state before a span, and which gets it afterwards.
// They may be the same. Before position 0 the state is zero, and no bank is read.
struct StateBanks {
  int16_t from = 0;
  int16_t to = 0;
};

// Runs a row's tokens [position, position + length) through the model. A step has at most one span
// for a row. Earlier positions are in the cache, or in shared pages that another span of this step
// fills. That span is then longer than one token, so pure decoding has no such dependency.
struct Span {
  static constexpr int32_t kNoMask = -1;
  static constexpr int32_t kNoAdapter = -1;

  RowId row;
  int32_t position;
  int32_t length;
  // The last `outputs` tokens of the span yield logits. Each of these outputs scores the token
  // that follows it in the row, except that the last draws that token if `draws` is set. In a
  // program that pools, they yield vectors, and nothing is drawn.
  int32_t outputs;
  bool draws;
  Range biases;            // In Step::biases, for the draw. No token appears twice.
  int32_t mask = kNoMask;  // Which of the step's masks limits the draw.
  StateBanks state;
  int32_t adapter = kNoAdapter;  // The slot that holds it.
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
  std::vector<float> vectors;  // Of a program that pools, in place of the outputs.
};

}  // namespace quire
