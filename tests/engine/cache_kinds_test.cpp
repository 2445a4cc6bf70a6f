// What windows and recurrent states hold of the cache, and what they find in it.

#include <gtest/gtest.h>

#include "engine/checking_device.h"
#include "engine/scheduler.h"
#include "support/random.h"

namespace quire::engine {
namespace {

class CacheKinds : public testing::Test {
 protected:
  static constexpr int kPages = 2000;

  void start(CacheLayout layout, int pages = kPages, int max_chunk = 0) {
    const SchedulerConfig config{
        .limits = {.rows = 8, .tokens = 256, .outputs = 8, .context = 4096, .page_size = 16},
        .pages = pages,
        .steps_in_flight = 1,
        .max_chunk = max_chunk,
        .layout = std::move(layout)};
    scheduler_.emplace(config);
    device_.emplace(config);
  }

  std::vector<TokenId> text(int length, std::vector<TokenId> start = {}) {
    for (const TokenId token : random_.tokens(length, test::ToyModel::kVocabulary))
      start.push_back(token);
    return start;
  }

  // Runs the prompts together. Returns how much of each was cached.
  std::vector<int> run(const std::vector<std::vector<TokenId>>& prompts, int max_tokens = 1) {
    const uint64_t first = next_id_;
    for (const auto& prompt : prompts) {
      scheduler_->add({.id = RequestId{next_id_++}, .prompt = prompt, .max_tokens = max_tokens});
    }
    std::vector<int> cached(prompts.size());
    while (const std::optional<Step> step = scheduler_->plan()) {
      most_pages_ = std::max(most_pages_, kPages * scheduler_->statistics().cache_usage);
      device_->launch(*step);
      for (const Update& update : scheduler_->commit(device_->collect())) {
        cached[raw(update.id) - first] = update.cached_tokens;
        if (update.finish) ended_.push_back(raw(update.id));
      }
    }
    EXPECT_TRUE(scheduler_->idle());
    return cached;
  }

  uint64_t preemptions() const { return scheduler_->statistics().preemptions; }

  double most_pages_ = 0;
  std::vector<uint64_t> ended_;

 private:
  test::Random random_{5};
  uint64_t next_id_ = 0;
  std::optional<Scheduler> scheduler_;
  std::optional<test::CheckingDevice> device_;
};

TEST_F(CacheKinds, AWindowGivesBackThePagesBehindIt) {
  start({.windows = {64}});
  run({text(10)}, 2000);
  EXPECT_NEAR(most_pages_, 64.0 / 16 + 1, 0.01);
  run({text(3000)});
  EXPECT_NEAR(most_pages_, (64 + 256) / 16.0, 0.01);
}

TEST_F(CacheKinds, APromptWaitsUntilItsWholeWindowFits) {
  start({.windows = {2048}}, 150);
  run({text(900), text(3000)}, 500);
  EXPECT_EQ(preemptions(), 0U);
}

TEST_F(CacheKinds, AWaitForASnapshotHoldsUpNoOtherRequest) {
  start({.windows = {0}, .state_pages = 2}, kPages, 64);
  const std::vector<TokenId> prompt = text(1000);
  EXPECT_EQ(run({prompt, prompt, text(3)}), (std::vector{0, 992, 0}));
  EXPECT_EQ(ended_.front(), 2U);
}

TEST_F(CacheKinds, AWindowFindsAnyPrefixWhosePagesAreStillThere) {
  start({.windows = {0, 64, 64}});
  const std::vector<TokenId> shared = text(400);
  run({text(500, shared)});
  EXPECT_EQ(run({text(30, shared)}), std::vector{400});
}

TEST_F(CacheKinds, TheNextTurnStartsFromASnapshotNearTheEndOfTheLastPrompt) {
  start({.windows = {0}, .state_pages = 5});
  const std::vector<TokenId> first = text(600);
  run({first});
  EXPECT_EQ(run({text(100, first)}), std::vector{592});
}

TEST_F(CacheKinds, ASnapshotIsTakenWherePromptsPart) {
  start({.windows = {}, .state_pages = 1});
  const std::vector<TokenId> system = text(320);
  EXPECT_EQ(run({text(100, system), text(100, system), text(100, system), text(9, system)}),
            (std::vector{0, 0, 320, 320}));
}

TEST_F(CacheKinds, SamplesOfOnePromptComputeItOnce) {
  start({.windows = {0}, .state_pages = 2});
  const std::vector<TokenId> prompt = text(200);
  EXPECT_EQ(run({prompt, prompt, prompt}), (std::vector{0, 192, 192}));
}

TEST_F(CacheKinds, ALongPromptLeavesSnapshotsOnTheWay) {
  start({.windows = {0}, .state_pages = 2});
  const std::vector<TokenId> document = text(2500);
  run({text(500, document)});
  EXPECT_EQ(run({text(500, document)}), std::vector{2048});
}

}  // namespace
}  // namespace quire::engine
