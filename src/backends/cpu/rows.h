#pragma once

#include <span>
#include <vector>

#include "backends/cpu/memory.h"
#include "program/backend.h"

namespace quire::cpu {

// What a running request keeps from step to step.
struct Row {
  std::span<TokenId> tokens;
  std::span<PageId> pages;  // One table after another.
  size_t table_size = 0;
  int prompt_length = 0;
  Sampling sampling;
  int second_segment = kOneSegment;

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
  };
  struct Token {
    const Row* row;
    int position;
  };
  struct Output {
    Row* row;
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
};

class Rows {
 public:
  Rows(const StepLimits& limits, const CacheLayout& layout);

  // Applies the step's setups and grants, and lays out its spans. The result points into `step`.
  Batch begin(const Step& step);

 private:
  Row& at(RowId id);
  void add_span(const Span& span, const Step& step, Batch& batch);

  StepLimits limits_;
  Reservation tokens_;
  Reservation pages_;
  std::vector<Row> rows_;
};

}  // namespace quire::cpu
