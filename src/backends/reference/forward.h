#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "backends/reference/ops.h"
#include "program/encoder_pass.h"

namespace quire::reference {

struct Row {
  std::vector<TokenId> tokens;
  int prompt_length = 0;
  Sampling sampling;
  int second_segment = kOneSegment;
  std::map<std::pair<int, int>, PageId> pages;  // By table and index.
};

// Runs a program's ops. The cache is a map that grows as it is written.
class Forward {
 public:
  Forward(const Program& program, const WeightSource& source, const CompileOptions& options);

  const CacheLayout& layout() const { return plan_.layout; }

  // The result has a row for each output.
  const Matrix& run(const Step& step, const std::vector<Row>& rows);

 private:
  struct Token {
    const Row* row;
    const Span* span;
    int position;
    TokenMark mark;
  };

  const Matrix& value(ValueId id) const { return values_[raw(id)]; }
  Matrix plus(Matrix sum, std::optional<ValueId> other) const;
  Matrix& state_of(const Token& token, ValueId owner);
  std::tuple<CacheId, PageId, int> slot(CacheId cache, const Row& row, int position) const;
  void store(const op::Attention& op, const Token& token, Vector keys_and_values);

  Matrix run(const op::Embed& op) const;
  Matrix run(const op::Normalize& op) const;
  Matrix run(const op::Add& op) const { return plus(value(op.left), op.right); }
  Matrix run(const op::Activate& op) const;
  Matrix run(const op::Slice& op) const;
  Matrix run(const op::Join& op) const;
  Matrix run(const op::Linear& op) const;
  Matrix run(const op::HeadLinear& op) const;
  Matrix run(const op::Attention& op);
  Matrix run(const op::Mixture& op) const;
  Matrix run(const op::Convolve& op);
  Matrix run(const op::Scan& op);
  Matrix run(const op::SelectOutputs& op) const;
  // These are in media_ops.cpp.
  void encode(const std::vector<Encoding>& encodings);
  Matrix run(const op::Splice& op) const;
  Matrix run(const op::CrossAttention& op) const;
  Matrix run(const op::Input& op) const;
  Matrix run(const op::EmbedGrid& op) const;
  Matrix run(const op::Unfold& op) const;
  Matrix run(const op::Merge& op) const;
  // It is the only rank.
  Matrix run(const op::Reduce& op) const { return plus(value(op.in), op.residual); }
  Matrix run(const op::Gather& op) const { return value(op.in); }

  Program program_;
  int page_size_;
  Layers layers_;
  CachePlan plan_;
  std::map<std::tuple<CacheId, PageId, int>, Vector> cache_;  // All keys, then all values.
  std::map<std::pair<ValueId, PageId>, Matrix> states_;       // By the output of their op.
  std::vector<Token> tokens_;
  std::vector<Matrix> values_;

  MediaLimits media_;
  std::unique_ptr<Forward> encoder_;
  std::map<int, Vector> features_;  // By their row in the store.
  EncoderPass pass_;                // If this is an encoder.
};

}  // namespace quire::reference
