#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cuda/device.h"
#include "backends/cuda/executable.h"
#include "backends/reference/reference_backend.h"
#include "backends/targets.h"
#include "base/error.h"
#include "base/rounding.h"
#include "support/random.h"

namespace quire::test {

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!has_nvidia_gpu()) GTEST_SKIP() << "needs a GPU";
  }
};

// This GPU, with none of the kernels that only Hopper has.
inline cuda::Gpu plain_gpu() {
  cuda::Gpu gpu = cuda::describe(cuda::find_gpu());
  gpu.hopper = false;
  return gpu;
}

// Runs the same steps on the GPU and on the reference, and compares every logprob of each span's
// last token. Rows hold random tokens, in scattered pages.
class Twins {
 public:
  struct Advance {
    int row;
    int tokens;
    bool as_drafts = false;  // They take the kernels that drafts do, and all are compared.
  };

  // The cache has `unused_pages` before those of the rows.
  Twins(const Program& program, const CompileOptions& options, int unused_pages = 0,
        const cuda::Gpu& gpu = cuda::describe(cuda::find_gpu()))
      : vocab_size_(program.vocab_size()),
        limits_(options.limits),
        rounding_(options.dtype == DType::f16 ? 0x1p-11 : 0x1p-8),
        row_pages_(ceil_div(limits_.context, limits_.page_size)),
        unused_pages_(unused_pages),
        positions_(limits_.rows) {
    const auto weights = models::random_weights();
    gpu_ = cuda::make_executable(gpu, program, *weights, options);
    oracle_ = reference::compile(program, *weights, options);
    // A program here has one kind of cache: a table of positions, or a state of one page.
    QUIRE_CHECK(gpu_->cache_layout().tables() == oracle_->cache_layout().tables());
    gpu_->allocate_cache(unused_pages + limits_.rows * row_pages_);
    for (int row = 0; row < limits_.rows; ++row) set_up(row);
  }

  // For a program that rounds to fewer bits than its type has.
  void allow_rounding(double error) { rounding_ = error; }

  // Makes `row` start after the first pages of `owner`, which it shares.
  void share(int row, int owner, int pages) {
    positions_[row] = pages * limits_.page_size;
    for (int i = 0; i < pages; ++i) next_.grants.push_back({RowId{row}, i, page_of(owner, i)});
  }

  void step(const std::vector<Advance>& advances) {
    std::vector<size_t> span_of;
    for (const auto& [row, tokens, as_drafts] : advances) {
      span_of.insert(span_of.end(), as_drafts ? tokens : 1, next_.spans.size());
      next_.spans.push_back(
          {RowId{row}, positions_[row], tokens, as_drafts ? tokens : 1, false, {}});
      next_.spans.back().ahead.drafts = as_drafts ? tokens - 1 : 0;
      positions_[row] += tokens;
    }
    gpu_->launch(next_);
    oracle_->launch(next_);
    const StepResult got = gpu_->collect();
    const StepResult truth = oracle_->collect();
    ASSERT_EQ(got.outputs.size(), span_of.size());
    for (size_t i = 0; i < span_of.size(); ++i) {
      const Span& span = next_.spans[span_of[i]];
      SCOPED_TRACE(testing::Message() << "output " << i << " of " << span_of.size() << ": "
                                      << span.length << " from " << span.position);
      EXPECT_EQ(got.outputs[i].token, truth.outputs[i].token);
      expect_close(got.outputs[i].alternatives.of(got.alternatives),
                   truth.outputs[i].alternatives.of(truth.alternatives));
    }
    next_ = {};
  }

  // One token for each of the first `rows` rows.
  void decode(int rows) {
    std::vector<Advance> advances(rows);
    for (int row = 0; row < rows; ++row) advances[row] = {row, 1};
    step(advances);
  }

 private:
  PageId page_of(int row, int index) const {
    return PageId{unused_pages_ + (row_pages_ - 1 - index) * limits_.rows + row};
  }

  int granted_pages() const {
    const CacheLayout layout = gpu_->cache_layout();
    return layout.windows.empty() ? layout.state_pages : row_pages_;
  }

  void set_up(int row) {
    const int length = limits_.context + 1;
    const Range tokens{static_cast<int32_t>(next_.tokens.size()), length};
    for (const TokenId token : random_.tokens(length, vocab_size_)) next_.tokens.push_back(token);
    next_.setups.push_back({RowId{row}, tokens, length, {.prompt_logprobs = vocab_size_}});
    for (int i = 0; i < granted_pages(); ++i)
      next_.grants.push_back({RowId{row}, i, page_of(row, i)});
  }

  // Logits are near 1 in size, and pass through a dozen independent roundings.
  void expect_close(std::span<const TokenLogprob> got, std::span<const TokenLogprob> truth) const {
    ASSERT_EQ(std::ssize(got), vocab_size_);
    std::vector<double> errors(vocab_size_);
    for (const auto& [token, logprob] : got) errors.at(raw(token)) += logprob;
    for (const auto& [token, logprob] : truth) {
      errors[raw(token)] = std::abs(errors[raw(token)] - logprob) / rounding_;
    }
    EXPECT_LT(std::reduce(errors.begin(), errors.end()) / vocab_size_, 4);
    EXPECT_LT(std::ranges::max(errors), 20);
  }

  int vocab_size_;
  StepLimits limits_;
  double rounding_;
  int row_pages_;
  int unused_pages_;
  std::vector<int> positions_;
  Random random_{7};
  Step next_;
  std::unique_ptr<Executable> gpu_;
  std::unique_ptr<Executable> oracle_;
};

}  // namespace quire::test
