// Random arrivals, aborts, late masks and memory pressure, against what each request would give
// alone.

#include <algorithm>
#include <map>

#include <gtest/gtest.h>

#include "engine/checking_device.h"
#include "engine/scheduler.h"
#include "support/random.h"

namespace quire::engine {
namespace {

using test::Random;
using test::ToyModel;

struct Transcript {
  std::vector<ScoredToken> prompt_scores;
  std::vector<ScoredToken> tokens;
  std::optional<Finish> finish;
};

// The simulation writes the masks itself: each bans the token whose id is the length of the output
// so far.
struct Marker final : Constraint {
  void restrict(std::span<uint32_t> /*mask*/) override {}
  void accept(TokenId /*token*/) override {}
  void mark() override {}
  void rewind() override {}
};

TokenId masked_token(size_t outputs) {
  return static_cast<TokenId>(outputs % ToyModel::kVocabulary);
}

Transcript run_alone(const Request& request) {
  Transcript expected{.finish = Finish::length};
  uint64_t prefix =
      ToyModel::extend(request.adapter ? request.adapter->serial << 32 : 0, request.prompt.front());
  for (const TokenId token : std::span(request.prompt).subspan(1)) {
    if (request.sampling.prompt_logprobs >= 0)
      expected.prompt_scores.push_back({token, ToyModel::logprob(prefix)});
    prefix = ToyModel::extend(prefix, token);
  }
  for (int i = 0; i < request.max_tokens && expected.finish == Finish::length; ++i) {
    std::vector<TokenBias> banned = request.biases;
    if (request.constraint) banned.push_back({masked_token(i)});
    if (i < request.min_tokens) {
      for (const TokenId stop : request.stop_tokens) banned.push_back({stop});
    }
    const TokenId token = ToyModel::draw(prefix, request.sampling.seed, banned);
    expected.tokens.push_back({token, ToyModel::logprob(prefix)});
    if (std::ranges::count(request.stop_tokens, token) > 0) expected.finish = Finish::stop_token;
    prefix = ToyModel::extend(prefix, token);
  }
  return expected;
}

enum class Kinds { whole, windows, states };

CacheLayout random_layout(Kinds kinds, Random& random) {
  if (kinds == Kinds::whole) return {};
  CacheLayout layout{std::vector<int>(random.between(0, 1), 0)};
  const int windows = kinds == Kinds::windows ? random.between(1, 3) : random.pick({0, 0, 1});
  layout.windows.insert(layout.windows.end(), windows, random.between(1, 20));
  if (kinds == Kinds::states) layout.state_pages = random.between(1, 3);
  return layout;
}

SpeculationConfig random_speculation(Random& random) {
  using enum SpeculationConfig::Proposer;
  return {.drafts = random.pick({1, 2, 5, 20}),
          .proposer = random.pick({lookup, model, head}),
          .adapts = random.chance(0.5),
          .context = random.pick({30, 1000, 1000})};
}

SchedulerConfig random_config(Kinds kinds, bool speculates, Random& random) {
  StepLimits limits{.rows = random.between(1, 8),
                    .context = random.between(2, kinds == Kinds::states ? 150 : 48),
                    .page_size = random.pick({1, 2, 4, 16})};
  const bool chunked = random.chance(0.8);
  limits.tokens = std::max(limits.rows + random.between(0, 40), chunked ? 0 : limits.context);
  limits.outputs = random.between(limits.rows, limits.tokens);
  CacheLayout layout = random_layout(kinds, random);
  const SpeculationConfig speculation =
      speculates ? random_speculation(random) : SpeculationConfig{};
  if (speculation.proposer != SpeculationConfig::Proposer::lookup)
    layout.windows.insert(layout.windows.begin(), 0);
  return {.limits = limits,
          .pages = static_cast<int>(pages_for_request(layout, limits)) * random.pick({1, 1, 2, 8}) +
                   random.between(0, 2),
          .steps_in_flight = random.between(1, kMaxStepsInFlight),
          .policy = random.pick({Policy::first_come, Policy::priority}),
          .prefix_caching = random.chance(0.8),
          .chunked_prefill = chunked,
          .max_chunk = random.pick({0, 0, 1, 5}),
          .layout = layout,
          .adapter_slots = random.pick({0, 0, 0, 0, 1, 2}),
          .speculation = speculation};
}

class Simulation {
 public:
  Simulation(Kinds kinds, bool speculates, uint64_t seed)
      : random_(seed),
        config_(random_config(kinds, speculates, random_)),
        scheduler_(config_),
        device_(config_) {}

  Statistics run() {
    for (int turn = 0; turn < 150; ++turn) {
      while (random_.chance(0.25)) arrive();
      if (!expected_.empty() && random_.chance(0.1)) abort_one();
      if (random_.chance(0.2)) resume_all();
      if (random_.chance(0.8)) launch();
      if (scheduler_.steps_in_flight() > 0 && random_.chance(0.7)) collect();
    }
    while (!scheduler_.idle()) {
      resume_all();
      while (launch()) {
      }
      if (scheduler_.steps_in_flight() == 0) throw Error("requests are open, but nothing can run");
      collect();
    }
    check_transcripts();
    return scheduler_.statistics();
  }

 private:
  void arrive() {
    const int length = random_.between(1, config_.limits.context / random_.pick({1, 2}));
    Request request{
        .id = RequestId{expected_.size()},
        .prompt = random_.tokens(length, ToyModel::kVocabulary),
        .sampling = {.seed = random_.pick<uint64_t>({0, 1}),
                     .prompt_logprobs = random_.chance(0.2) ? 0 : Sampling::kNoLogprobs},
        .max_tokens = random_.between(0, config_.limits.context - length),
        .priority = random_.between(-2, 2),
        .cache_salt = random_.pick({"", "", "tenant"})};
    // Most prompts begin like an earlier prompt and its answer, as the turns of a chat do.
    if (!histories_.empty() && random_.chance(0.7)) {
      const auto& earlier = histories_[random_.between(0, static_cast<int>(histories_.size()) - 1)];
      std::copy_n(earlier.begin(), std::min<size_t>(earlier.size(), length),
                  request.prompt.begin());
    }
    if (random_.chance(0.4)) request.stop_tokens = {TokenId{2}, TokenId{2}};
    if (random_.chance(0.2)) request.biases = {{TokenId{3}, -100}};
    if (random_.chance(0.3)) request.min_tokens = random_.between(0, request.max_tokens);
    if (random_.chance(0.3)) request.constraint = std::make_shared<Marker>();
    if (config_.adapter_slots > 0 && random_.chance(0.7))
      request.adapter = std::make_shared<Adapter>(Adapter{random_.pick<uint64_t>({1, 1, 2, 3})});

    expected_.push_back(run_alone(request));
    histories_.push_back(request.prompt);
    for (const ScoredToken& drawn : expected_.back().tokens)
      histories_.back().push_back(drawn.token);
    seen_.emplace_back();
    scheduler_.add(std::move(request));
  }

  void abort_one() {
    const int last = static_cast<int>(expected_.size()) - 1;
    const auto id = static_cast<RequestId>(random_.between(std::max(0, last - 8), last));
    const bool was_open = !seen_[raw(id)].finish;
    const std::optional<Update> update = scheduler_.abort(id);
    ASSERT_EQ(update.has_value(), was_open);
    if (update) record(*update);
  }

  bool launch() {
    const std::optional<Step> step = awaits_masks_ ? std::nullopt : scheduler_.plan();
    if (!step) return false;
    for (const auto& [slot, adapter] : scheduler_.take_loads())
      device_.load_adapter(slot, *adapter);
    device_.launch(*step);
    awaits_masks_ = step->masks > 0;
    return true;
  }

  void collect() {
    if (awaits_masks_ && scheduler_.steps_in_flight() == 1) {
      device_.supply_masks([this](std::span<uint32_t> masks) { write_masks(masks); });
      awaits_masks_ = false;
      return;
    }
    for (const Update& update : scheduler_.commit(device_.collect(), random_.fraction()))
      record(update);
  }

  void write_masks(std::span<uint32_t> masks) {
    for (const auto [id, count] : scheduler_.masked_requests()) {
      const bool is_late = random_.chance(0.2);
      for (int i = 0; i < count; ++i)
        masks[i] = is_late ? ~0U : ~(1U << raw(masked_token(seen_[raw(id)].tokens.size() + i)));
      masks = masks.subspan(count);
      if (!is_late) continue;
      scheduler_.postpone(id);
      postponed_.push_back(id);
    }
    ASSERT_TRUE(masks.empty());
  }

  void resume_all() {
    for (const RequestId id : std::exchange(postponed_, {})) scheduler_.resume(id);
  }

  void record(const Update& update) {
    Transcript& seen = seen_[raw(update.id)];
    ASSERT_FALSE(seen.finish) << "an update after the last";
    if (seen.tokens.empty()) seen.prompt_scores = update.prompt_scores;
    seen.tokens.insert(seen.tokens.end(), update.tokens.begin(), update.tokens.end());
    seen.finish = update.finish;
  }

  void check_transcripts() {
    for (size_t i = 0; i < seen_.size(); ++i) {
      Transcript& expected = expected_[i];
      if (seen_[i].finish == Finish::aborted) {
        expected.tokens.resize(std::min(expected.tokens.size(), seen_[i].tokens.size()));
      } else {
        EXPECT_EQ(seen_[i].finish, expected.finish) << "request " << i;
        EXPECT_EQ(seen_[i].prompt_scores, expected.prompt_scores) << "request " << i;
      }
      EXPECT_EQ(seen_[i].tokens, expected.tokens) << "request " << i;
    }
  }

  Random random_;
  SchedulerConfig config_;
  Scheduler scheduler_;
  test::CheckingDevice device_;
  bool awaits_masks_ = false;
  std::vector<RequestId> postponed_;
  std::vector<Transcript> expected_;
  std::vector<Transcript> seen_;
  std::vector<std::vector<TokenId>> histories_;
};

// Every request ends with its own answer, and no page leaks.
void simulate(Kinds kinds, uint64_t runs, bool speculates = false) {
  DraftCounts drafts{.accepted = {0}};
  uint64_t preemptions = 0;
  uint64_t hits = 0;
  for (uint64_t seed = 0; seed < runs && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Statistics end;
    ASSERT_NO_THROW(end = Simulation(kinds, speculates, seed).run());
    EXPECT_EQ(end.cache_usage, 0);
    EXPECT_EQ(end.running + end.waiting, 0);
    preemptions += end.preemptions;
    hits += end.prefix_hits;
    drafts.tokens += end.drafts.tokens;
    drafts.accepted[0] += end.drafts.all_accepted();
  }
  // The runs did reach the hard cases.
  EXPECT_GT(preemptions, 2 * runs / 3);
  EXPECT_GT(hits, 20 * runs / 3);
  if (!speculates) return;
  EXPECT_GT(drafts.accepted[0], 10 * runs);
  EXPECT_GT(drafts.tokens - drafts.accepted[0], 10 * runs);
}

TEST(SchedulerProperty, WithWholeContexts) { simulate(Kinds::whole, 1500); }
TEST(SchedulerProperty, WithWindows) { simulate(Kinds::windows, 1000); }
TEST(SchedulerProperty, WithRecurrentStates) { simulate(Kinds::states, 400); }

TEST(SchedulerProperty, WithDrafts) { simulate(Kinds::whole, 1000, true); }

TEST(SchedulerProperty, WithDraftsAndWindows) { simulate(Kinds::windows, 600, true); }

TEST(SchedulerProperty, WithDraftsAndRecurrentStates) { simulate(Kinds::states, 300, true); }

}  // namespace
}  // namespace quire::engine
