#include "base/thread_pool.h"

#include <chrono>
#include <ctime>
#include <latch>
#include <stdexcept>

#include <gmock/gmock.h>

#include "support/random.h"

namespace quire::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;

TEST(ThreadPool, RunsEachTaskOnceAndNeverTwoUnderOneThreadNumber) {
  Random random(1);
  for (const int threads : {1, 2, 5, 64}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<bool>> busy(threads);
    for (int loop = 0; loop < 300; ++loop) {
      std::vector<int> runs(random.between(0, 3 * threads));
      pool.for_each(static_cast<int>(runs.size()), [&](int index, int thread) {
        EXPECT_FALSE(busy.at(thread).exchange(true));
        ++runs.at(index);
        busy.at(thread) = false;
      });
      ASSERT_THAT(runs, Each(1));
    }
  }
}

TEST(ThreadPool, WakesEverySleepingThread) {
  ThreadPool pool(4);
  for (int loop = 0; loop < 5; ++loop) {
    std::this_thread::sleep_for(5ms);
    std::latch everyone(4);
    std::vector<int> tasks_of_thread(4);
    pool.for_each(4, [&](int, int thread) {
      ++tasks_of_thread[thread];
      everyone.arrive_and_wait();
    });
    EXPECT_THAT(tasks_of_thread, Each(1));
  }
}

TEST(ThreadPool, OthersTakeOverFromAThreadThatIsHeldUp) {
  ThreadPool pool(2);
  std::atomic<int> finished = 0;
  pool.for_each(100, [&](int index, int) {
    if (index == 0) {
      for (int naps = 0; finished < 99 && naps < 10'000; ++naps) std::this_thread::sleep_for(1ms);
      EXPECT_EQ(finished, 99);
    }
    ++finished;
  });
}

TEST(ThreadPool, PassesOnAnExceptionAndStaysUsable) {
  ThreadPool pool(3);
  const auto fail = [](int index, int) {
    if (index % 7 == 6) throw std::runtime_error("a task failed");
  };
  EXPECT_THROW(pool.for_each(100, fail), std::runtime_error);
  std::atomic<int> runs = 0;
  pool.for_each(100, [&](int, int) { ++runs; });
  EXPECT_EQ(runs, 100);
}

TEST(ThreadPool, TakesNoProcessorTimeWhenIdle) {
  ThreadPool pool(4);
  pool.for_each(16, [](int, int) {});
  const std::clock_t start = std::clock();
  std::this_thread::sleep_for(200ms);
  EXPECT_LT(std::clock() - start, CLOCKS_PER_SEC / 50);
}

TEST(ThreadPool, DealsItsThreadsToTheGivenProcessors) {
  const std::vector<int> allowed = allowed_processors();
  const std::vector<int> given{allowed.back(), allowed.front()};
  ThreadPool pool(3, given);
  std::vector<std::vector<int>> seen(3);
  {
    const Pin pin = pool.pin_caller();
    std::latch all(3);
    pool.for_each(3, [&](int, int thread) {
      seen[thread] = allowed_processors();
      all.arrive_and_wait();
    });
  }
  EXPECT_EQ(seen, (std::vector<std::vector<int>>{{given[0]}, {given[1]}, {given[0]}}));
  EXPECT_EQ(allowed_processors(), allowed);
}

}  // namespace
}  // namespace quire::test
