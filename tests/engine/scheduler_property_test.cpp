// Random arrivals, aborts, late masks, late copies, failed transfers and memory pressure, against
// what each request would give alone.

#include <algorithm>
#include <map>

#include <gtest/gtest.h>

#include "engine/checking_device.h"
#include "engine/scheduler.h"
#include "engine/toy_peer.h"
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

struct Features {
  bool speculates = false;
  bool has_stages = false;
  bool moves_pages = false;  // To the host, and from a peer.
};

SchedulerConfig random_config(Kinds kinds, Features features, Random& random) {
  StepLimits limits{.rows = random.between(1, 8),
                    .context = random.between(2, kinds == Kinds::states ? 150 : 48),
                    .page_size = random.pick({1, 2, 4, 16})};
  const bool chunked = random.chance(0.8);
  limits.tokens = std::max(limits.rows + random.between(0, 40), chunked ? 0 : limits.context);
  limits.outputs = random.between(limits.rows, limits.tokens);
  CacheLayout layout = random_layout(kinds, random);
  const SpeculationConfig speculation =
      features.speculates ? random_speculation(random) : SpeculationConfig{};
  if (speculation.proposer != SpeculationConfig::Proposer::lookup)
    layout.windows.insert(layout.windows.begin(), 0);
  SchedulerConfig config{
      .limits = limits,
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
  if (features.has_stages) config.steps_in_flight = config.stages = random.between(2, 4);
  if (features.moves_pages) {
    config.prefix_caching = true;
    config.host_pages = random.pick({0, 1, 5, config.pages, 8 * config.pages});
    config.block_seed = "";
  }
  return config;
}

class Simulation {
 public:
  Simulation(Kinds kinds, Features features, uint64_t seed)
      : random_(seed),
        config_(random_config(kinds, features, random_)),
        scheduler_(config_),
        device_(config_) {
    if (features.moves_pages) peer_.emplace(config_);
  }

  Statistics run() {
    for (int turn = 0; turn < 150; ++turn) {
      while (random_.chance(0.25)) arrive();
      if (!expected_.empty() && random_.chance(0.1)) abort_one();
      if (random_.chance(0.2)) resume_all();
      if (random_.chance(0.8)) launch();
      if (scheduler_.steps_in_flight() > 0 && random_.chance(0.7)) collect();
      while (peer_ && random_.chance(0.5)) move_pages();
    }
    while (!scheduler_.idle()) {
      resume_all();
      while (launch()) {
      }
      const bool has_moved = move_pages();
      if (scheduler_.steps_in_flight() > 0) {
        collect();
      } else if (!has_moved) {
        throw Error("requests are open, but nothing can run");
      }
    }
    while (move_pages()) launch();
    check_blocks();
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
    if (peer_ && random_.chance(0.3)) {
      request.remote_tokens = (remote_[request.id] = peer_->prefill(request)).tokens;
      EXPECT_EQ(peer_->cache_usage(), 0);
    }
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
    if (awaits_masks_) return false;
    const std::optional<Step> step = scheduler_.plan();
    while (auto next = scheduler_.mover().take_copies()) {
      device_.copy_pages(next->pages, [this, on_moved = next->on_moved](const auto& /*fault*/) {
        scheduler_.mover().commit_copies();
        ++copies_made_;
        if (on_moved) on_moved(true);
      });
    }
    append(pulls_, scheduler_.take_pulls());
    if (!step) return false;
    while (copies_made_ < scheduler_.mover().last_batch_before(*step)) device_.make_oldest_copy();
    for (const auto& [slot, adapter] : scheduler_.take_loads())
      device_.load_adapter(slot, *adapter);
    device_.launch(*step);
    awaits_masks_ = step->masks > 0;
    return true;
  }

  // Takes one copy or one pull a stage further. False if there was none.
  bool move_pages() {
    if (pulls_.empty() || random_.chance(0.5)) return device_.make_oldest_copy() || !pulls_.empty();
    const Pull pull = std::move(pulls_.back());
    pulls_.pop_back();
    const auto bytes = std::make_shared<std::vector<std::byte>>();
    for (const int part : pull.parts) append(*bytes, remote_.at(pull.id).pages.at(part));
    // A pull that fails may do so with an import under way, whose pages are nonsense.
    const bool fails = pull.parts.empty() || random_.chance(0.2);
    if (fails) std::ranges::fill(*bytes, std::byte{0x55});
    scheduler_.mover().import_pages(
        pull.id, {0, static_cast<int>(pull.parts.size())}, *bytes,
        [this, id = pull.id, bytes](bool moved) { scheduler_.end_pull(id, moved); });
    if (fails) scheduler_.end_pull(pull.id, false);
    return true;
  }

  // A block is removed only where it is stored.
  void check_blocks() {
    if (!peer_) return;
    std::map<std::pair<bool, BlockHash>, int> stored;
    for (const BlockEvent& event : scheduler_.mover().log().take()) {
      const int change = event.kind == BlockEvent::Kind::stored ? 1 : -1;
      for (const BlockHash hash : event.hashes)
        ASSERT_GE((stored[{event.on_host, hash}] += change), 0);
      if (change > 0 && !event.on_host) {
        EXPECT_EQ(event.tokens.size(), event.hashes.size() * config_.limits.page_size);
      }
    }
    ASSERT_TRUE(scheduler_.reset_prefix_cache());
    EXPECT_EQ(scheduler_.mover().log().take().at(0).kind, BlockEvent::Kind::cleared);
  }

  void collect() {
    if (awaits_masks_ && (config_.stages > 1 || scheduler_.steps_in_flight() == 1)) {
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
  std::optional<test::ToyPeer> peer_;
  std::map<RequestId, test::ToyPeer::Prefix> remote_;
  std::vector<Pull> pulls_;
  uint64_t copies_made_ = 0;
  bool awaits_masks_ = false;
  std::vector<RequestId> postponed_;
  std::vector<Transcript> expected_;
  std::vector<Transcript> seen_;
  std::vector<std::vector<TokenId>> histories_;
};

// Every request ends with its own answer, and no page leaks.
void simulate(Kinds kinds, uint64_t runs, Features features = {}) {
  DraftCounts drafts{.accepted = {0}};
  uint64_t preemptions = 0;
  uint64_t hits = 0;
  uint64_t external_hits = 0;
  for (uint64_t seed = 0; seed < runs && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Statistics end;
    ASSERT_NO_THROW(end = Simulation(kinds, features, seed).run());
    EXPECT_EQ(end.cache_usage, 0);
    EXPECT_EQ(end.running + end.waiting, 0);
    preemptions += end.preemptions;
    hits += end.prefix_hits;
    external_hits += end.external_hits;
    drafts.tokens += end.drafts.tokens;
    drafts.accepted[0] += end.drafts.all_accepted();
  }
  // The runs did reach the hard cases.
  const uint64_t pace = features.has_stages ? 6 : 3;  // In a pipeline a token takes more turns.
  EXPECT_GT(preemptions, 2 * runs / pace);
  EXPECT_GT(hits, 20 * runs / pace);
  EXPECT_EQ(external_hits > 20 * runs, features.moves_pages);
  if (!features.speculates) return;
  EXPECT_GT(drafts.accepted[0], 10 * runs);
  EXPECT_GT(drafts.tokens - drafts.accepted[0], 10 * runs);
}

TEST(SchedulerProperty, WithWholeContexts) { simulate(Kinds::whole, 1500); }
TEST(SchedulerProperty, WithWindows) { simulate(Kinds::windows, 1000); }
TEST(SchedulerProperty, WithRecurrentStates) { simulate(Kinds::states, 400); }

TEST(SchedulerProperty, WithDrafts) { simulate(Kinds::whole, 1000, {.speculates = true}); }

TEST(SchedulerProperty, WithDraftsAndWindows) {
  simulate(Kinds::windows, 600, {.speculates = true});
}

TEST(SchedulerProperty, WithDraftsAndRecurrentStates) {
  simulate(Kinds::states, 300, {.speculates = true});
}

TEST(SchedulerProperty, InAPipeline) {
  for (const Kinds kinds : {Kinds::whole, Kinds::windows, Kinds::states})
    simulate(kinds, 200, {.has_stages = true});
}

TEST(SchedulerProperty, WithPagesThatMove) {
  for (const Kinds kinds : {Kinds::whole, Kinds::windows, Kinds::states}) {
    simulate(kinds, 150, {.moves_pages = true});
    simulate(kinds, 60, {.has_stages = true, .moves_pages = true});
    simulate(kinds, 60, {.speculates = true, .moves_pages = true});
  }
}

}  // namespace
}  // namespace quire::engine
