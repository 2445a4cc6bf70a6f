// Constraints, cache resets and sleep, on the engine's own threads.

#include <condition_variable>
#include <future>
#include <latch>
#include <map>

#include <gmock/gmock.h>

#include "engine/checking_device.h"
#include "engine/engine.h"
#include "engine/mask_workers.h"

namespace quire::engine {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const SchedulerConfig kConfig{
    .limits = {.rows = 16, .tokens = 16, .outputs = 16, .context = 64, .page_size = 4},
    .pages = 128,
    .vocab_size = test::ToyModel::kVocabulary};

// Allows only the token after the last one. `hook` runs before each mask.
class Counting final : public Constraint {
 public:
  explicit Counting(std::function<void(int)> hook = [](int) {}) : hook_(std::move(hook)) {}

  void restrict(std::span<uint32_t> mask) override {
    hook_(next_);
    mask[0] &= 1U << next_;
  }
  void accept(TokenId token) override { next_ = raw(token) + 1; }
  void mark() override { marked_ = next_; }
  void rewind() override { next_ = marked_; }

 private:
  std::function<void(int)> hook_;
  int next_ = 0;
  int marked_ = 0;
};

// The parameter is the most drafts.
class Running : public testing::TestWithParam<int> {
 protected:
  static SchedulerConfig config() {
    SchedulerConfig config = kConfig;
    config.speculation = {.drafts = GetParam(), .adapts = false};
    return config;
  }

  struct Result {
    std::vector<int> tokens;
    Update last;
  };

  static Request request(uint64_t id, int max_tokens, std::shared_ptr<Constraint> constraint = {}) {
    return {.id = RequestId{id},
            .prompt = std::vector(9, TokenId{1}),
            .max_tokens = max_tokens,
            .constraint = std::move(constraint)};
  }

  Result wait_for(uint64_t id) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return results_[id].last.finish.has_value(); });
    return results_[id];
  }

  Result run(const Request& next) {
    engine().submit({next});
    return wait_for(raw(next.id));
  }

  Engine& engine() { return engine_; }

 private:
  void listen(const Report& report) {
    EXPECT_EQ(report.failure, std::nullopt);
    const std::scoped_lock lock(mutex_);
    for (const Update& update : report.updates) {
      Result& result = results_[raw(update.id)];
      for (const ScoredToken& drawn : update.tokens) result.tokens.push_back(raw(drawn.token));
      result.last = update;
    }
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, Result> results_;
  Engine engine_{std::make_unique<test::CheckingDevice>(config()), config(),
                 [this](const Report& report) { listen(report); }};
};

TEST_P(Running, ASlowMaskHoldsUpOnlyItsOwnRequest) {
  std::promise<void> reached;
  std::promise<void> release;
  engine().submit({request(1, 5, std::make_shared<Counting>([&](int next) {
                             if (next != 2) return;
                             reached.set_value();
                             release.get_future().wait();
                           }))});
  reached.get_future().wait();
  EXPECT_EQ(run(request(2, 40)).tokens.size(), 40);
  EXPECT_THAT(run(request(3, 3, std::make_shared<Counting>())).tokens, ElementsAre(0, 1, 2));
  EXPECT_FALSE(engine().reset_prefix_cache()) << "the first request still holds pages";
  release.set_value();
  EXPECT_THAT(wait_for(1).tokens, ElementsAre(0, 1, 2, 3, 4));
}

TEST_P(Running, ManySlowMasksLeaveThreadsForQuickOnes) {
  constexpr int kSlow = 12;
  std::latch found_out(kSlow);
  std::latch release(1);
  for (uint64_t id = 0; id < kSlow; ++id) {
    engine().submit({request(id, 2, std::make_shared<Counting>([&](int next) {
                               if (next == 1) return release.wait();
                               std::this_thread::sleep_for(2 * MaskWorkers::kPatience);
                               found_out.count_down();
                             }))});
  }
  found_out.wait();
  EXPECT_THAT(run(request(kSlow, 5, std::make_shared<Counting>())).tokens,
              ElementsAre(0, 1, 2, 3, 4));
  release.count_down();
  for (uint64_t id = 0; id < kSlow; ++id) EXPECT_THAT(wait_for(id).tokens, ElementsAre(0, 1));
}

TEST_P(Running, AConstraintWithNoWayOnEndsItsRequest) {
  const Result exhausted = run(request(1, 20, std::make_shared<Counting>()));
  EXPECT_THAT(exhausted.tokens, ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_EQ(exhausted.last.finish, Finish::stuck);

  const auto broken = std::make_shared<Counting>([](int) { throw Error("a broken grammar"); });
  EXPECT_EQ(run(request(2, 20, broken)).last.fault, "a broken grammar");
}

TEST_P(Running, ATokenThatTheMaskLeavesOutIsNeverGiven) {
  // With every token out, the draw is arbitrary, and so within the mask for some seeds only.
  int stuck = 0;
  for (uint64_t id = 0; id < 8; ++id) {
    Request next = request(id, 1, std::make_shared<Counting>());
    next.sampling.seed = id;
    next.stop_tokens = {TokenId{0}};
    next.min_tokens = 1;
    const Result result = run(next);
    EXPECT_THAT(result.tokens, testing::Each(0));
    if (result.last.finish != Finish::stuck) continue;
    EXPECT_THAT(result.last.fault, HasSubstr("bans"));
    ++stuck;
  }
  EXPECT_GT(stuck, 0);
}

TEST_P(Running, AResetForgetsPrefixes) {
  run(request(1, 2));
  EXPECT_EQ(run(request(2, 2)).last.cached_tokens, 8);
  EXPECT_TRUE(engine().reset_prefix_cache());
  EXPECT_EQ(run(request(3, 2)).last.cached_tokens, 0);
}

TEST_P(Running, ANewExecutableStartsWithAnEmptyCache) {
  const Result before = run(request(1, 12));
  engine().replace(nullptr);
  EXPECT_EQ(run(request(2, 12)).last.finish, Finish::aborted);
  engine().replace(std::make_unique<test::CheckingDevice>(config()));
  EXPECT_EQ(run(request(3, 12)).tokens, before.tokens);
}

INSTANTIATE_TEST_SUITE_P(Drafts, Running, testing::Values(0, 3));

}  // namespace
}  // namespace quire::engine
