#include "backends/reference/reference_backend.h"

#include <deque>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include "backends/reference/ops.h"
#include "backends/reference/sampler.h"

namespace quire::reference {
namespace {

Matrix load(const WeightSource& source, const WeightSpec& weight, DType type) {
  Matrix matrix(weight.rows, Vector(weight.columns));
  std::vector<std::byte> stored(weight.columns * size_of(type));
  for (int row = 0; row < weight.rows; ++row) {
    source.read(weight, row, type, stored);
    convert(stored, type, std::as_writable_bytes(std::span(matrix[row])), DType::f32);
  }
  return matrix;
}

class ReferenceExecutable final : public Executable {
 public:
  ReferenceExecutable(const Program& program, const WeightSource& source,
                      const CompileOptions& options)
      : program_(program),
        page_size_(options.limits.page_size),
        rows_(options.limits.rows),
        values_(program.values.size()) {
    for (const WeightSpec& weight : program.weights) {
      weights_.push_back(load(source, weight, options.dtype));
    }
  }

  // The cache is a map that grows as it is written.
  size_t page_bytes() const override { return 1; }
  size_t cache_budget(double /*share*/) const override { return std::numeric_limits<int>::max(); }
  void allocate_cache(int /*pages*/) override {}

  void launch(const Step& step) override {
    update_rows(step);
    for (const Op& op : program_.ops) {
      values_[raw(output_of(op))] = std::visit([&](const auto& any) { return run(any); }, op);
    }
    step_ = step;
    if (step.masks == 0) results_.push_back(sample({}));
  }

  void supply_masks(const MaskWriter& write) override {
    std::vector<uint32_t> masks(step_.masks * mask_words(program_.vocab_size()));
    write(masks);
    results_.push_back(sample(masks));
  }

  StepResult collect() override {
    StepResult result = std::move(results_.front());
    results_.pop_front();
    return result;
  }

 private:
  struct Row {
    std::vector<TokenId> tokens;
    int prompt_length = 0;
    Sampling sampling;
    std::map<int, PageId> pages;
  };

  struct Token {
    const Row* row;
    int position;
    bool is_output;
  };

  const Matrix& value(ValueId id) const { return values_[raw(id)]; }
  const Matrix& weight(WeightId id) const { return weights_[raw(id)]; }

  void update_rows(const Step& step) {
    for (const RowSetup& setup : step.setups) {
      const auto tokens = setup.tokens.of(step.tokens);
      rows_.at(raw(setup.row)) = {
          {tokens.begin(), tokens.end()}, setup.prompt_length, setup.sampling};
    }
    for (const PageGrant& grant : step.grants)
      rows_.at(raw(grant.row)).pages[grant.index] = grant.page;
    tokens_.clear();
    for (const Span& span : step.spans) {
      for (int i = 0; i < span.length; ++i) {
        tokens_.push_back(
            {&rows_.at(raw(span.row)), span.position + i, i >= span.length - span.outputs});
      }
    }
  }

  void apply(const std::optional<Norm>& norm, std::span<float> x) const {
    if (norm) normalize(x, weight(norm->scale).front(), norm->epsilon);
  }

  static Matrix add(Matrix sum, const Matrix& other) {
    for (size_t t = 0; t < sum.size(); ++t) {
      for (size_t i = 0; i < sum[t].size(); ++i) sum[t][i] += other[t][i];
    }
    return sum;
  }

  Matrix run(const op::Embed& op) const {
    Matrix out;
    for (const Token& token : tokens_) {
      out.push_back(weight(op.table).at(raw(token.row->tokens.at(token.position))));
    }
    return out;
  }

  Matrix run(const op::RmsNorm& op) const {
    Matrix out = value(op.in);
    for (Vector& x : out) apply(op.norm, x);
    return out;
  }

  Matrix run(const op::Add& op) const { return add(value(op.left), value(op.right)); }

  Matrix run(const op::Linear& op) const {
    Matrix out;
    for (Vector x : value(op.in)) {
      apply(op.norm, x);
      Vector& y = out.emplace_back();
      for (const auto& [matrix, bias] : op.projections) {
        for (size_t i = 0; i < weight(matrix).size(); ++i) {
          y.push_back(static_cast<float>(dot(x, weight(matrix)[i])) +
                      (bias ? weight(*bias)[0][i] : 0));
        }
      }
      if (op.gate) {
        const size_t half = y.size() / 2;
        for (size_t i = 0; i < half; ++i) y[i] = activate(*op.gate, y[i]) * y[half + i];
        y.resize(half);
      }
    }
    return op.residual ? add(out, value(*op.residual)) : out;
  }

  Matrix run(const op::Attention& op) {
    const int key_heads = program_[op.cache].heads;
    const int head_dim = program_[op.cache].head_dim;
    const auto head = [&](Vector& x, int h) {
      return std::span(x).subspan(h * head_dim, head_dim);
    };
    const auto slot = [&](const Row& row, int position) {
      return std::tuple(op.cache, row.pages.at(position / page_size_), position % page_size_);
    };

    Matrix qkv = value(op.qkv);
    for (size_t t = 0; t < qkv.size(); ++t) {
      for (int h = 0; h < op.heads + key_heads; ++h) {
        apply(h < op.heads ? op.query_norm : op.key_norm, head(qkv[t], h));
        if (op.rope) rotate(head(qkv[t], h), program_[*op.rope], tokens_[t].position);
      }
      cache_[slot(*tokens_[t].row, tokens_[t].position)] = qkv[t];
    }

    Matrix out(qkv.size());
    for (size_t t = 0; t < qkv.size(); ++t) {
      std::vector<Vector*> past;
      for (int p = 0; p <= tokens_[t].position; ++p)
        past.push_back(&cache_.at(slot(*tokens_[t].row, p)));
      for (int h = 0; h < op.heads; ++h) {
        const int key_head = op.heads + h / (op.heads / key_heads);
        std::vector<std::span<const float>> keys;
        std::vector<std::span<const float>> values;
        for (Vector* stored : past) {
          keys.emplace_back(head(*stored, key_head));
          values.emplace_back(head(*stored, key_head + key_heads));
        }
        const Vector mixed = attend(head(qkv[t], h), keys, values, op.scale);
        out[t].insert(out[t].end(), mixed.begin(), mixed.end());
      }
    }
    return out;
  }

  Matrix run(const op::SelectOutputs& op) const {
    Matrix out;
    for (size_t t = 0; t < tokens_.size(); ++t) {
      if (tokens_[t].is_output) out.push_back(value(op.in)[t]);
    }
    return out;
  }

  StepResult sample(std::span<const uint32_t> masks) {
    const int words = mask_words(program_.vocab_size());
    StepResult result;
    for (const Span& span : step_.spans) {
      Row& row = rows_[raw(span.row)];
      const Sampling& sampling = row.sampling;
      const int end = span.position + span.length;
      for (int next = end - span.outputs + 1; next <= end; ++next) {
        const Vector& logits = value(program_.logits)[result.outputs.size()];
        if (!span.draws || next < end) {
          report(logits, row.tokens.at(next), sampling.prompt_logprobs, result);
          continue;
        }
        row.tokens.resize(next);
        const auto mask =
            span.mask == Span::kNoMask ? masks.first(0) : masks.subspan(span.mask * words, words);
        const auto [token, processed] = draw(logits, sampling, span.biases.of(step_.biases),
                                             row.tokens, row.prompt_length, mask);
        row.tokens.push_back(token);
        report(sampling.reports_processed() ? processed : logits, token, sampling.logprobs, result,
               sampling.reports_logits());
      }
    }
    return result;
  }

  Program program_;
  int page_size_;
  std::vector<Matrix> weights_;
  std::vector<Row> rows_;
  std::map<std::tuple<CacheId, PageId, int>, Vector> cache_;
  Step step_;  // The one that is running.
  std::vector<Token> tokens_;
  std::vector<Matrix> values_;
  std::deque<StepResult> results_;
};

}  // namespace

std::unique_ptr<Executable> compile(const Program& program, const WeightSource& weights,
                                    const CompileOptions& options) {
  return std::make_unique<ReferenceExecutable>(program, weights, options);
}

}  // namespace quire::reference
