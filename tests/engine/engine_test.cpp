#include "engine/engine.h"

#include <future>
#include <set>

#include <gtest/gtest.h>

#include "engine/checking_device.h"

namespace quire::engine {
namespace {

const SchedulerConfig kConfig{
    .limits = {.rows = 4, .tokens = 16, .outputs = 16, .context = 64, .page_size = 4}, .pages = 24};

Request request(uint64_t id) {
  return {.id = RequestId{id}, .prompt = {TokenId{1}, TokenId{2}}, .max_tokens = 40};
}

TEST(Engine, EndsEveryRequestOnceWhileThreadsSubmitAndAbort) {
  constexpr size_t kThreads = 4;
  constexpr size_t kEach = 50;
  std::set<RequestId> ended;
  std::promise<Statistics> done;
  Engine engine(std::make_unique<test::CheckingDevice>(kConfig), kConfig,
                [&](const Report& report) {
                  ASSERT_EQ(report.failure, std::nullopt);
                  for (const Update& update : report.updates) {
                    if (!update.finish) continue;
                    EXPECT_TRUE(ended.insert(update.id).second);
                    if (ended.size() == kThreads * kEach) done.set_value(report.statistics);
                  }
                });
  std::vector<std::jthread> clients;
  clients.reserve(kThreads);
  for (size_t first = 0; first < kThreads * kEach; first += kEach) {
    clients.emplace_back([&engine, first] {
      for (size_t id = first; id < first + kEach; ++id) {
        engine.submit({request(id)});
        if (id % 3 == 0) engine.abort(RequestId{id});
      }
    });
  }
  const Statistics end = done.get_future().get();
  EXPECT_EQ(end.running + end.waiting, 0);
}

TEST(Engine, ReportsADeviceThatFails) {
  SchedulerConfig smaller = kConfig;
  smaller.limits.context = 8;
  std::promise<std::string> failure;
  Engine engine(std::make_unique<test::CheckingDevice>(smaller), kConfig,
                [&](const Report& report) {
                  if (report.failure) failure.set_value(*report.failure);
                });
  engine.submit({request(1)});
  EXPECT_EQ(failure.get_future().get(), "bad span");
}

}  // namespace
}  // namespace quire::engine
