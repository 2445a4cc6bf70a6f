// The scheduler's policies: who runs first, who is preempted, and what is shared.

#include "engine/scheduler.h"

#include <gmock/gmock.h>

#include "engine/checking_device.h"

namespace quire::engine {
namespace {

using testing::ElementsAre;

const SchedulerConfig kConfig{
    .limits = {.rows = 4, .tokens = 16, .outputs = 16, .context = 32, .page_size = 4},
    .pages = 32,
    .steps_in_flight = 1};

Request request(uint64_t id, int length, int max_tokens, int token = 0) {
  return {
      .id = RequestId{id}, .prompt = std::vector(length, TokenId{token}), .max_tokens = max_tokens};
}

struct Bench {
  explicit Bench(const SchedulerConfig& config) : scheduler(config), device(config) {}

  // Returns the lengths of the step's spans.
  std::vector<int> step() {
    const Step planned = scheduler.plan().value();
    for (const auto& [slot, adapter] : scheduler.take_loads()) {
      device.load_adapter(slot, *adapter);
      loaded.push_back(adapter->serial);
    }
    device.launch(planned);
    for (const Update& update : scheduler.commit(device.collect())) {
      if (update.finish) finished.push_back(raw(update.id));
      cached_tokens = update.cached_tokens;
    }
    std::vector<int> lengths;
    lengths.reserve(planned.spans.size());
    for (const Span& span : planned.spans) lengths.push_back(span.length);
    return lengths;
  }

  void drain() {
    while (!scheduler.idle()) step();
  }

  int cached_tokens_of(Request next) {
    scheduler.add(std::move(next));
    drain();
    return cached_tokens;
  }

  Scheduler scheduler;
  test::CheckingDevice device;
  std::vector<uint64_t> finished;
  std::vector<uint64_t> loaded;
  int cached_tokens = 0;
};

TEST(Scheduler, ALongPromptIsChunkedAroundDecoding) {
  Bench bench(kConfig);
  bench.scheduler.add(request(1, 3, 9, 1));
  bench.scheduler.add(request(2, 30, 2, 2));
  EXPECT_THAT(bench.step(), ElementsAre(3, 13));
  EXPECT_THAT(bench.step(), ElementsAre(1, 15));
  EXPECT_THAT(bench.step(), ElementsAre(1, 2));
  EXPECT_THAT(bench.step(), ElementsAre(1, 1));
}

Request adapted(uint64_t id, uint64_t adapter, int max_tokens = 1) {
  Request one = request(id, 2, max_tokens);
  one.adapter = std::make_shared<Adapter>(Adapter{adapter});
  return one;
}

TEST(Scheduler, TheAdapterUsedLongestAgoGivesUpItsSlot) {
  SchedulerConfig config = kConfig;
  config.adapter_slots = 2;
  Bench bench(config);
  for (uint64_t id = 0; const uint64_t adapter : {1, 2, 1, 3, 1, 2})
    bench.cached_tokens_of(adapted(++id, adapter));
  EXPECT_THAT(bench.loaded, ElementsAre(1, 2, 3, 2));
}

TEST(Scheduler, ARequestThatWaitsForASlotIsPassedButNotForEver) {
  SchedulerConfig config = kConfig;
  config.adapter_slots = 1;
  Bench bench(config);
  bench.scheduler.add(adapted(0, 1, 2));
  bench.scheduler.add(adapted(1, 2));
  for (int id = 2; id < 40; ++id) bench.scheduler.add(adapted(id, 1, 2 + id % 3));
  EXPECT_EQ(bench.step().size(), 4);
  bench.drain();
  EXPECT_EQ(std::ranges::find(bench.finished, 1) - bench.finished.begin(), 4);
}

TEST(Scheduler, TheNextStepIsPlannedBeforeTheLastIsKnown) {
  SchedulerConfig config = kConfig;
  config.steps_in_flight = 2;
  Scheduler scheduler(config);
  scheduler.add(request(1, 3, 9));
  ASSERT_TRUE(scheduler.plan());
  EXPECT_EQ(scheduler.plan().value().spans.at(0).position, 3);
  EXPECT_FALSE(scheduler.plan());

  scheduler.abort(RequestId{1});
  scheduler.commit({.outputs = {{}}});
  EXPECT_GT(scheduler.statistics().cache_usage, 0) << "a step in flight still uses the page";
  scheduler.commit({.outputs = {{}}});
  EXPECT_EQ(scheduler.statistics().cache_usage, 0);
}

std::vector<uint64_t> finishing_order(Policy policy, int rows) {
  SchedulerConfig config = kConfig;
  config.limits.rows = rows;
  config.pages = 8;
  config.policy = policy;
  Bench bench(config);
  for (const int id : {1, 2, 3}) {
    Request next = request(id, 2, 28, id);
    next.priority = id == 2 ? -5 : -id;
    bench.scheduler.add(next);
  }
  bench.drain();
  EXPECT_EQ(bench.scheduler.statistics().preemptions > 0, rows > 1);
  return bench.finished;
}

TEST(Scheduler, PriorityDecidesWhoStartsAndWhoIsPreempted) {
  for (const int rows : {1, 4}) {
    EXPECT_THAT(finishing_order(Policy::first_come, rows), ElementsAre(1, 2, 3));
    EXPECT_THAT(finishing_order(Policy::priority, rows), ElementsAre(2, 3, 1));
  }
}

TEST(Scheduler, WholePagesBeforeTheLastTokenComeFromTheCache) {
  Bench bench(kConfig);
  EXPECT_EQ(bench.cached_tokens_of(request(1, 9, 1)), 0);
  EXPECT_EQ(bench.cached_tokens_of(request(2, 9, 1)), 8);
  EXPECT_EQ(bench.cached_tokens_of(request(3, 8, 1)), 4);
}

TEST(Scheduler, ASaltPartitionsTheCache) {
  Bench bench(kConfig);
  const auto salted = [](uint64_t id, const char* salt) {
    Request next = request(id, 9, 1);
    next.cache_salt = salt;
    return next;
  };
  EXPECT_EQ(bench.cached_tokens_of(salted(1, "a")), 0);
  EXPECT_EQ(bench.cached_tokens_of(salted(2, "b")), 0);
  EXPECT_EQ(bench.cached_tokens_of(salted(3, "")), 0);
  EXPECT_EQ(bench.cached_tokens_of(salted(4, "a")), 8);
}

TEST(Scheduler, ABurstComputesItsCommonPrefixOnce) {
  Bench bench(kConfig);
  for (const int id : {1, 2, 3}) bench.scheduler.add(request(id, 10, 2));
  EXPECT_THAT(bench.step(), ElementsAre(10, 2, 2));
}

TEST(Scheduler, TheEndOfTheOldestPrefixIsEvictedFirst) {
  SchedulerConfig config = kConfig;
  config.pages = 8;
  Bench bench(config);
  bench.cached_tokens_of(request(1, 13, 1, 1));
  bench.cached_tokens_of(request(2, 13, 1, 2));
  bench.cached_tokens_of(request(3, 9, 1, 3));
  EXPECT_EQ(bench.cached_tokens_of(request(4, 13, 1, 2)), 12);
  EXPECT_EQ(bench.cached_tokens_of(request(5, 13, 1, 1)), 8);
}

}  // namespace
}  // namespace quire::engine
