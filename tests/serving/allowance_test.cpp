#include "serving/media/allowance.h"

#include <chrono>
#include <future>

#include <gtest/gtest.h>

#include "base/error.h"

namespace quire::serving {
namespace {

TEST(Allowance, OneWaitsUntilAnOverdraftIsPaidBack) {
  Allowance allowance(10);
  Allowance::Share small = allowance.wait_for(4, {});
  Allowance::Share large = allowance.wait_for(20, {});
  auto next = std::async(std::launch::async, [&] { allowance.wait_for(1, {}); });
  small.reset();
  EXPECT_EQ(next.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  large.reset();
  next.get();
}

TEST(Allowance, AWaitIsGivenUp) {
  Allowance allowance(1);
  const Allowance::Share all = allowance.take(1);
  int looks = 0;
  EXPECT_THROW(allowance.wait_for(1, [&] { return ++looks == 2; }), Error);
}

}  // namespace
}  // namespace quire::serving
