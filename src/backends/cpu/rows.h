#pragma once

#include <span>
#include <vector>

#include "backends/cpu/memory.h"
#include "program/backend.h"

namespace quire::cpu {

// What a running request keeps from step to step.
struct Row {
  std::span<TokenId> tokens;
  std::span<PageId> pages;
  int prompt_length = 0;
  Sampling sampling;
};

// The rows of one step, token by token and output by output.
struct Batch {
  struct Sequence {
    const Row* row;
    int first_token;
    int position;
    int length;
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
  };

  std::vector<Sequence> sequences;
  std::vector<Token> tokens;
  std::vector<Output> outputs;
};

class Rows {
 public:
  explicit Rows(const StepLimits& limits);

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
