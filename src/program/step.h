#pragma once

// One unit of work for a back end. Every record but an Encoding is plain data, so a step can be
// copied to a device or sent to another process as it is.
//
// A running request owns a row on the device, which holds its tokens, its page tables and its
// Sampling. A drawn token is appended to the row on the device, so the next step can be launched
// before the host has seen it. So are the drafts that a proposer guesses for the tokens after it.

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "base/ids.h"
#include "base/range.h"
#include "program/media.h"
#include "program/sampling.h"

namespace quire {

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

// Tells the earlier stages of a pipeline of a token that the last has drawn.
struct Relay {
  RowId row;
  int32_t position;
  TokenId token;
};

// Which of a row's two banks has its recurrent state before a span, and which gets it afterwards.
// They may be the same. Before position 0 the state is zero, and no bank is read.
struct StateBanks {
  int16_t from = 0;
  int16_t to = 0;
};

// A span's part in speculation.
//
// A span with drafts is the row's last token and those drafts, and each of its outputs draws. A
// draft is accepted if it is the token drawn for its place, and all before it were accepted. So the
// row gains exactly the tokens that it would have drawn one by one.
struct Lookahead {
  int32_t drafts = 0;  // To verify. The proposer may have left fewer.
  // Whether the row's span before this one has drafts, and was still in flight. The host's
  // positions take all drafts for accepted, so the span then starts at the row's last token.
  bool follows = false;
  int32_t proposes = 0;  // The most drafts to leave for the next span.
  // The positions that a draft model runs first. They move back by the drafts that were rejected.
  // To propose, it must end with the token drawn last.
  Range reads;
};

// Runs a row's tokens [position, position + length) through the model. A step has at most one span
// for a row. Earlier positions are in the cache, or in shared pages that another span of this step
// fills. That span is then longer than one token and has no drafts, so pure decoding has no such
// dependency. Spans with drafts lie within the step's first `StepLimits::doubtful()` tokens.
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
  int32_t mask = kNoMask;  // Which of the step's masks limits the first draw. The rest follow it.
  StateBanks state;        // With drafts they differ, and `to` is as of the last one accepted.
  int32_t adapter = kNoAdapter;  // The slot that holds it.
  Lookahead ahead;
  Range marks;             // In Step::marks: one for each token, or none.
  int32_t shift = 0;       // With none, that of every token along every axis.
  FeaturePageId source{};  // For a program that needs one.

  int32_t end() const { return position + length; }
  TokenMark mark(const std::vector<TokenMark>& all, int index) const {
    return marks.count > 0 ? all[marks.first + index] : TokenMark{.shift = {shift, shift, shift}};
  }
  int32_t draw_count() const { return draws ? 1 + ahead.drafts : 0; }
};

inline int count_tokens(std::span<const Span> spans) {
  int tokens = 0;
  for (const Span& span : spans) tokens += span.length;
  return tokens;
}

// Setups apply first, then grants and relays. Then the encoder runs, and then the spans.
struct Step {
  std::vector<RowSetup> setups;
  std::vector<PageGrant> grants;
  std::vector<Relay> relays;
  std::vector<Span> spans;
  std::vector<TokenId> tokens;
  std::vector<TokenBias> biases;
  int32_t masks = 0;  // How many are to follow. They depend on tokens that are still being drawn.
  // For a Lookup's corpus: outputs of requests that have ended, each followed by kNoToken.
  std::vector<TokenId> answers;
  std::vector<Encoding> encodings;
  std::vector<TokenMark> marks;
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

// What came of a span's Lookahead.
struct Round {
  int32_t verified = 0;  // The drafts that there were.
  int32_t accepted = 0;  // Outputs after the first `accepted + 1` mean nothing.
  Range proposal;        // In StepResult::proposals.
};

struct StepResult {
  std::vector<Output> outputs;  // In the order of the spans.
  std::vector<TokenLogprob> alternatives;
  std::vector<float> vectors;  // Of a program that pools, in place of the outputs.
  std::vector<Round> rounds;   // One for each span. Without speculation there may be none.
  std::vector<TokenId> proposals;
};

}  // namespace quire
