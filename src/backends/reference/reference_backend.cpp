#include "backends/reference/reference_backend.h"

#include <deque>
#include <limits>
#include <utility>

#include "backends/reference/forward.h"
#include "backends/reference/sampler.h"
#include "base/error.h"

namespace quire::reference {
namespace {

class ReferenceExecutable final : public Executable {
 public:
  ReferenceExecutable(const Program& program, const WeightSource& source,
                      const CompileOptions& options)
      : forward_(program, source, options),
        pools_(program.pools),
        mask_words_(mask_words(program.vocab_size())),
        rows_(options.limits.rows) {}

  CacheLayout cache_layout() const override { return forward_.layout(); }
  size_t page_bytes() const override { return 1; }
  size_t cache_budget(double /*share*/) const override { return std::numeric_limits<int>::max(); }
  void allocate_cache(int /*pages*/) override {}

  void launch(const Step& step) override {
    update_rows(step);
    result_ = forward_.run(step, rows_);
    step_ = step;
    if (step.masks == 0) results_.push_back(pools_ ? vectors() : sample({}));
  }

  void supply_masks(const MaskWriter& write) override {
    std::vector<uint32_t> masks(step_.masks * mask_words_);
    write(masks);
    results_.push_back(sample(masks));
  }

  StepResult collect() override {
    StepResult result = std::move(results_.front());
    results_.pop_front();
    return result;
  }

 private:
  void update_rows(const Step& step) {
    for (const RowSetup& setup : step.setups) {
      const auto tokens = setup.tokens.of(step.tokens);
      rows_.at(raw(setup.row)) = {{tokens.begin(), tokens.end()},
                                  setup.prompt_length,
                                  setup.sampling,
                                  setup.second_segment};
    }
    for (const PageGrant& grant : step.grants)
      rows_.at(raw(grant.row)).pages[{grant.table, grant.index}] = grant.page;
  }

  StepResult vectors() const {
    StepResult result;
    for (const Vector& row : result_)
      result.vectors.insert(result.vectors.end(), row.begin(), row.end());
    return result;
  }

  StepResult sample(std::span<const uint32_t> masks) {
    StepResult result;
    for (const Span& span : step_.spans) {
      Row& row = rows_[raw(span.row)];
      const Sampling& sampling = row.sampling;
      const int end = span.position + span.length;
      for (int next = end - span.outputs + 1; next <= end; ++next) {
        const Vector& logits = result_[result.outputs.size()];
        if (!span.draws || next < end) {
          report(logits, row.tokens.at(next), sampling.prompt_logprobs, result);
          continue;
        }
        row.tokens.resize(next);
        const auto mask = span.mask == Span::kNoMask
                              ? masks.first(0)
                              : masks.subspan(span.mask * mask_words_, mask_words_);
        const auto [token, processed] = draw(logits, sampling, span.biases.of(step_.biases),
                                             row.tokens, row.prompt_length, mask);
        row.tokens.push_back(token);
        report(sampling.reports_processed() ? processed : logits, token, sampling.logprobs, result,
               sampling.reports_logits());
      }
    }
    return result;
  }

  Forward forward_;
  bool pools_;
  size_t mask_words_;
  std::vector<Row> rows_;
  Step step_;  // The one that is running.
  Matrix result_;
  std::deque<StepResult> results_;
};

}  // namespace

std::unique_ptr<Executable> compile(const Program& program, const WeightSource& weights,
                                    const CompileOptions& options) {
  QUIRE_CHECK(!program.drafter && !options.speculation.lookup);  // It gives what they must give.
  return std::make_unique<ReferenceExecutable>(program, weights, options);
}

}  // namespace quire::reference
