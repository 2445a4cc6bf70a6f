// The draft length against a device whose costs and whose drafts' odds are known.

#include <gtest/gtest.h>

#include "engine/scheduler.h"
#include "support/random.h"

namespace quire::engine {
namespace {

using Proposer = SpeculationConfig::Proposer;

struct World {
  Proposer proposer;
  int rows;
  double right;  // The chance of each draft.
  double draft;  // Costs, in plain steps.
  double pass = 0;
  int steps_in_flight = 2;
};

// Tokens in the time of a plain step, for each row.
double speedup(const World& world, std::optional<int> fixed_drafts = {}) {
  constexpr int kTokens = 1500;
  Scheduler scheduler({.limits = {world.rows, 2048, 2048, kTokens + 1, 16},
                       .pages = world.rows * 100,
                       .steps_in_flight = world.steps_in_flight,
                       .speculation = {fixed_drafts.value_or(8), world.proposer, !fixed_drafts}});
  for (int row = 0; row < world.rows; ++row)
    scheduler.add({.id = RequestId(row), .prompt = {TokenId{0}}, .max_tokens = kTokens});

  // The model always draws token 0.
  test::Random random(1);
  std::vector<std::vector<TokenId>> proposals(world.rows);
  std::deque<Step> in_flight;
  double total = 0;
  while (!scheduler.idle()) {
    while (std::optional<Step> step = scheduler.plan()) in_flight.push_back(std::move(*step));
    StepResult result;
    double time = 1;
    int passes = 0;
    for (const Span& span : in_flight.front().spans) {
      std::vector<TokenId>& drafts = proposals[raw(span.row)];
      Round& round = result.rounds.emplace_back(Round{span.ahead.drafts});
      while (round.accepted < round.verified && drafts[round.accepted] == TokenId{0})
        ++round.accepted;
      drafts.resize(span.ahead.proposes);
      for (TokenId& draft : drafts) draft = TokenId{random.chance(world.right) ? 0 : 1};
      round.proposal = append(result.proposals, drafts);
      result.outputs.resize(result.outputs.size() + span.outputs);
      time += world.draft * span.ahead.drafts;
      passes = std::max(passes, span.ahead.proposes);
    }
    time += world.pass * passes;
    total += time;
    in_flight.pop_front();
    const double noise = random.chance(0.02) ? 3 : 0.95 + 0.1 * random.fraction();
    scheduler.commit(result, 0.005 * time * noise);
  }
  return kTokens / total;
}

TEST(Speculator, CostsLittleWhereNothingIsAccepted) {
  for (const int steps_in_flight : {1, 2}) {
    EXPECT_GT(speedup({Proposer::lookup, 1, 0, 0.02, 0, steps_in_flight}), 0.99);
    EXPECT_GT(speedup({Proposer::lookup, 1, 0, 0.5, 0, steps_in_flight}), 0.98);
    EXPECT_GT(speedup({Proposer::head, 1, 0, 0.02, 0.08, steps_in_flight}), 0.97);
    EXPECT_GT(speedup({Proposer::head, 16, 0, 0.005, 0.08, steps_in_flight}), 0.96);
    EXPECT_GT(speedup({Proposer::model, 1, 0, 0.1, 0.4, steps_in_flight}), 0.97);
  }
}

TEST(Speculator, CostsLittleWhereADraftCostsAsMuchAsAToken) {
  for (const Proposer proposer : {Proposer::lookup, Proposer::head}) {
    for (const double right : {0.3, 0.6, 0.9}) {
      EXPECT_GT(speedup({proposer, 64, right, 1.0 / 64}), 0.97) << right;
      EXPECT_GT(speedup({proposer, 1, right, 1}), 0.96) << right;
    }
  }
}

TEST(Speculator, ComesCloseToTheBestFixedLength) {
  for (const World world :
       {World{Proposer::lookup, 1, 0.95, 0.01}, World{Proposer::lookup, 1, 0.6, 0.15, 0, 1},
        World{Proposer::lookup, 32, 0.7, 0.005}, World{Proposer::head, 1, 0.75, 0.01, 0.1},
        World{Proposer::head, 24, 0.75, 0.004, 0.1},
        World{Proposer::model, 1, 0.8, 0.05, 0.3, 1}}) {
    double best = 1;
    for (int drafts = 1; drafts <= 8; ++drafts) best = std::max(best, speedup(world, drafts));
    EXPECT_GT(best, 1.3);
    EXPECT_GT(speedup(world), 0.93 * best) << world.rows << " rows at " << world.right;
  }
}

}  // namespace
}  // namespace quire::engine
