#include <fstream>
#include <functional>

#include <gmock/gmock.h>
#include <unistd.h>

#include "backends/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/machine.h"

namespace quire::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr size_t kMiB = 1 << 20;
constexpr StepLimits kLimits{.rows = 2, .tokens = 8, .outputs = 2, .context = 64, .page_size = 16};

struct ZeroWeights : WeightSource {
  void read(const WeightSpec&, int, DType, std::span<std::byte> out) const override {
    std::ranges::fill(out, std::byte{0});
  }
};

struct BrokenWeights : WeightSource {
  void read(const WeightSpec& weight, int, DType, std::span<std::byte>) const override {
    throw Error("cannot read {}", weight.name);
  }
};

// An embedding, and a head that is tied to it.
Program tied_program(int vocab_size, int width) {
  using Rows = ValueSpec::Rows;
  return {.ops = {op::Embed{WeightId{0}, ValueId{0}}, op::SelectOutputs{ValueId{0}, ValueId{1}},
                  op::Linear{.in = ValueId{1}, .projections = {{WeightId{0}}}, .out = ValueId{2}}},
          .values = {{Rows::tokens, width}, {Rows::outputs, width}, {Rows::outputs, vocab_size}},
          .weights = {{"table", WeightSpec::Role::matrix, vocab_size, width}},
          .caches = {{.heads = 8, .head_dim = 128}},
          .result = ValueId{2}};
}

std::unique_ptr<Executable> compile(const Program& program, const StepLimits& limits = kLimits,
                                    const WeightSource& weights = ZeroWeights()) {
  return cpu::make_backend({.threads = 2})->compile(program, weights, {DType::bf16, limits});
}

void expect_error(const std::function<void()>& action, const std::string& words) {
  EXPECT_THAT(action, ThrowsMessage<Error>(HasSubstr(words)));
}

size_t resident_bytes() {
  size_t reserved = 0;
  size_t resident = 0;
  std::ifstream("/proc/self/statm") >> reserved >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

TEST(CpuBackend, NamesWhatItCannotRun) {
  expect_error([] { cpu::make_backend({.instruction_set = "mmx"}); }, "'mmx'");
  expect_error([] { cpu::make_backend({.threads = -1}); }, "threads");

  StepLimits limits = kLimits;
  limits.page_size = 24;
  expect_error([&] { compile(tied_program(4, 4), limits); }, "page size of 24");

  Program program = tied_program(4, 4);
  program.caches[0].head_dim = 7;
  expect_error([&] { compile(program); }, "head size of 7");
  expect_error([] { compile(tied_program(1 << 24, 1 << 22)); }, "need 131072.0 GiB");
}

TEST(CpuBackend, PassesOnAnErrorInReadingWeights) {
  expect_error([] { compile(tied_program(1000, 8), kLimits, BrokenWeights()); }, "read table");
}

TEST(CpuBackend, HoldsTiedWeightsOnceAndNoUnusedCacheOrRows) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "the sanitizer's shadow memory is resident too";
#endif
  const size_t before = resident_bytes();
  StepLimits limits = kLimits;
  limits.rows = limits.outputs = 1024;
  limits.context = 1 << 20;
  const auto executable = compile(tied_program(32768, 1024), limits);
  EXPECT_EQ(executable->page_bytes(), 2 * 8 * 128 * 16 * sizeof(Bf16));
  executable->allocate_cache(16384);
  EXPECT_THAT(resident_bytes() - before,
              testing::AllOf(testing::Gt(60 * kMiB), testing::Lt(100 * kMiB)));
}

TEST(CpuBackend, BudgetsItsShareLessTheWeights) {
  const auto executable = compile(tied_program(8192, 1024));
  const auto total = static_cast<double>(host_memory().total);
  EXPECT_EQ(executable->cache_budget(15 * kMiB / total), 0);
  EXPECT_NEAR(executable->cache_budget(100 * kMiB / total), 84 * kMiB, kMiB);
  EXPECT_LT(executable->cache_budget(2), total);
}

TEST(CpuBackend, KeepsItsOwnCopyOfStepsInFlight) {
  const auto executable = compile(tied_program(10, 4));
  executable->allocate_cache(1);
  Step step{.setups = {{RowId{1}, {0, 1}, 1, {.repetition_penalty = 2}}},
            .grants = {{RowId{1}, 0, PageId{0}}},
            .spans = {{RowId{1}, 0, 1, 1, true, {0, 1}}},
            .tokens = {TokenId{0}},
            .biases = {{TokenId{7}, 3}}};
  executable->launch(step);
  // Token 7 would win again, were it not penalised for having been drawn by the first step.
  step = {.spans = {{RowId{1}, 1, 1, 1, true, {0, 2}}},
          .biases = {{TokenId{7}, 3}, {TokenId{4}, 2}}};
  executable->launch(step);
  step = {};
  EXPECT_EQ(executable->collect().outputs.at(0).token, TokenId{7});
  EXPECT_EQ(executable->collect().outputs.at(0).token, TokenId{4});
}

}  // namespace
}  // namespace quire::test
