#include "server/workers.h"

#include <latch>
#include <vector>

#include <gmock/gmock.h>

namespace quire::server {
namespace {

TEST(Workers, TasksWithOneKeyLeaveTheOtherThreadsFree) {
  std::latch other_ran(1);
  std::latch done(3);
  std::vector<int> order;
  Workers workers(2);
  for (const int task : {0, 1, 2}) {
    const auto wait_for_other = [&, task] {
      other_ran.wait();
      order.push_back(task);
      done.count_down();
    };
    workers.run(wait_for_other, 7);
  }
  workers.run([&] { other_ran.count_down(); }, 8);
  done.wait();
  EXPECT_THAT(order, testing::ElementsAre(0, 1, 2));
}

}  // namespace
}  // namespace quire::server
