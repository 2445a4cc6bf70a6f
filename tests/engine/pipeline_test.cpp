// Every stage of a pipeline has a step to work on.

#include <gtest/gtest.h>

#include "engine/checking_device.h"
#include "engine/scheduler.h"

namespace quire::engine {
namespace {

constexpr int kStages = 4;

class Pipeline : public testing::Test {
 protected:
  void add(int count, int prompt_length, int max_tokens) {
    for (uint64_t id = 0; std::cmp_less(id, count); ++id) {
      scheduler.add({.id = RequestId{id},
                     .prompt = random.tokens(prompt_length, test::ToyModel::kVocabulary),
                     .max_tokens = max_tokens});
    }
  }

  // The tokens of each step that could be launched.
  std::vector<int> fill() {
    std::vector<int> sizes;
    while (const std::optional<Step> step = scheduler.plan()) {
      device.launch(*step);
      sizes.push_back(count_tokens(step->spans));
    }
    return sizes;
  }

  const SchedulerConfig config{.limits = {64, 256, 64, 512, 16},
                               .pages = 512,
                               .steps_in_flight = kStages,
                               .stages = kStages};
  Scheduler scheduler{config};
  test::CheckingDevice device{config};
  test::Random random{1};
};

TEST_F(Pipeline, CutsOnePromptIntoAChunkForEachStage) {
  add(1, 200, 1);
  EXPECT_EQ(fill(), (std::vector{50, 50, 50, 50}));
}

TEST_F(Pipeline, SharesOutSequencesThatBeganTogether) {
  add(20, 1, 100);
  fill();
  for (int turn = 0; turn < 50; ++turn) {
    scheduler.commit(device.collect());
    const std::vector<int> launched = fill();
    if (turn == 0) continue;
    EXPECT_EQ(launched, std::vector{20 / kStages});
    EXPECT_EQ(scheduler.steps_in_flight(), kStages);
  }
}

}  // namespace
}  // namespace quire::engine
