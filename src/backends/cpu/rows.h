#pragma once

#include <span>
#include <vector>

#include "backends/cpu/memory.h"
#include "program/encoder_pass.h"

namespace quire::cpu {

// What a running request keeps from step to step.
struct Row {
  std::span<TokenId> tokens;
  std::span<PageId> pages;  // One table after another.
  size_t table_size = 0;
  int prompt_length = 0;
  Sampling sampling;
  int second_segment = kOneSegment;
  int last = 0;      // The position of the token drawn last.
  int proposed = 0;  // The drafts that stand after it.
  int rejected = 0;  // By its last span.

  PageId& page(int table, size_t index) const { return pages[table * table_size + index]; }
};

// The rows of one step, token by token and output by output.
struct Batch {
  struct Sequence {
    const Row* row;
    int first_token;
    int position;
    int length;
    StateBanks state;
    FeaturePageId source{};
  };
  struct Token {
    const Row* row;
    int position;
    TokenMark mark{};
  };
  struct Output {
    const Row* row;
    int token;  // Whose logits these are.
    int next_position;
    bool draws;
    std::span<const TokenBias> biases;
    int mask;
    int pooled = 1;  // The tokens that it may pool, which end with its own.
  };

  std::vector<Sequence> sequences;
  std::vector<Token> tokens;
  std::vector<Output> outputs;
  std::vector<int> token_adapters;  // Their slots.
  std::vector<int> output_adapters;
  int doubtful_tokens = 0;            // All spans with drafts lie within this many.
  const EncoderPass* pass = nullptr;  // Of an encoder.
};

class Rows {
 public:
  Rows(const StepLimits& limits, const CacheLayout& layout);

  Row& at(RowId id);

  // Applies the step's setups, grants and relays. Returns its spans at their true positions, and
  // with only the drafts that there are.
  std::vector<Span> begin(const Step& step);

  // The result points into the step's biases.
  Batch lay_out(std::span<const Span> spans, const Step& step = {});

 private:
  Span settle(Span span);
  void add_span(const Span& span, const Step& step, Batch& batch);

  StepLimits limits_;
  Reservation tokens_;
  Reservation pages_;
  std::vector<Row> rows_;
};

}  // namespace quire::cpu
