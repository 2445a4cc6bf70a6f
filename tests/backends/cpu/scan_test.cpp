#include "backends/cpu/kernel_sets.h"

namespace quire::test {
namespace {

TEST(CpuScan, ExponentialIsGoodToAFewUnitsInTheLastPlace) {
  std::vector<float> powers(100'003);
  for (size_t i = 0; i < powers.size(); ++i) powers[i] = static_cast<float>(i) * -86.9e-5F;
  std::vector<float> results(powers.size());
  for (const KernelSet& set : kernel_sets()) {
    set.kernels.exponentiate(powers, 0, 1, -cpu::kInfinity, results.data());
    EXPECT_EQ(results[0], 1) << set;
    for (size_t i = 0; i < powers.size(); ++i) {
      ASSERT_NEAR(results[i] / std::exp(double{powers[i]}), 1, 0x1p-21) << set << ' ' << powers[i];
    }
  }
}

TEST(CpuScan, ExponentialOfNanOrOfVeryLittleIsZero) {
  const std::vector<float> powers{NAN, -cpu::kInfinity, -3e38F, -1e9F, -200};
  for (const KernelSet& set : kernel_sets()) {
    std::vector<float> results(powers.size(), 1);
    set.kernels.exponentiate(powers, 0, 1, -cpu::kInfinity, results.data());
    EXPECT_EQ(results, std::vector<float>(powers.size())) << set;
  }
}

TEST(CpuScan, ScansStopAtTheEndOfAnyLength) {
  for (const KernelSet& set : kernel_sets()) {
    const cpu::Kernels& kernels = set.kernels;
    for (size_t length = 2; length < 300; ++length) {
      std::vector<float> memory(length + cpu::kMaxColumns, 9);
      const std::span values = std::span(memory).first(length);
      std::ranges::fill(values, 1);
      values.front() = NAN;
      values.back() = 2;
      std::vector<float> copies(length);
      SCOPED_TRACE(testing::Message() << set << ", length " << length);
      ASSERT_EQ(kernels.largest(values), 2);
      ASSERT_EQ(kernels.find_above(values, 1), length - 1);
      ASSERT_EQ(kernels.find_above(values, 2), length);
      ASSERT_EQ(kernels.count_above(values, 0), std::ssize(values) - 1);
      ASSERT_EQ(kernels.sum_at_least(values, 1), length);
      ASSERT_EQ(kernels.copy_at_least(values, 2, copies.data()), 1);
      ASSERT_EQ(copies[0], 2);
    }
  }
}

}  // namespace
}  // namespace quire::test
