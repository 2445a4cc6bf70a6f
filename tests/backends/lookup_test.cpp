// What a lookup proposes, on each back end.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "backends/op_programs.h"
#include "backends/targets.h"
#include "support/random.h"

namespace quire::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr int kContext = 2048;

class Proposing {
 public:
  Proposing(const Target& target, const Lookup& lookup)
      : executable_(target.compile(around(8, [](const Scope&, Value x) { return x; }),
                                   *models::random_weights(), {{1, 16, 16, kContext, 16}, 1}, 1,
                                   {kMostDrafts, lookup})) {}

  // -1 ends an answer.
  void remember(const std::vector<int>& answers) {
    for (const int token : answers) next_.answers.push_back(TokenId{token});
  }

  // A bias makes the last of the tokens the one that is drawn.
  std::vector<int> after(const std::vector<int>& tokens, int wanted = 4) {
    Step step = std::exchange(next_, {});
    for (const int token : tokens) step.tokens.push_back(TokenId{token});
    const int length = static_cast<int>(tokens.size()) - 1;
    step.setups.push_back({RowId{0}, {0, length}, length});
    step.biases.push_back({step.tokens.back(), 1000});
    step.spans.push_back({RowId{0}, length - 1, 1, 1, true, {0, 1}});
    step.spans[0].ahead.proposes = wanted;
    executable_->launch(step);
    const StepResult result = executable_->collect();
    std::vector<int> drafts;
    for (const TokenId token : result.rounds.at(0).proposal.of(result.proposals))
      drafts.push_back(raw(token));
    return drafts;
  }

 private:
  std::unique_ptr<Executable> executable_;
  Step next_;
};

std::vector<Target> devices() {
  std::vector<Target> targets{{"portable", DType::f32}};
  if (has_nvidia_gpu()) targets.push_back({"cuda", DType::bf16});
  return targets;
}

class Lookups : public testing::TestWithParam<Target> {};

TEST_P(Lookups, AnNgramIsTheLatestOfTheLongestMatches) {
  Proposing ngram(GetParam(), {.shortest = 2, .longest = 3});
  EXPECT_THAT(ngram.after({1, 2, 3, 4, 5, 9, 2, 3, 7, 1, 2, 3}), ElementsAre(4, 5, 9, 2));
  EXPECT_THAT(ngram.after({0, 1, 2, 3, 4, 1, 2, 3, 5, 0, 1, 2, 3}), ElementsAre(5, 0, 1, 2));
  EXPECT_THAT(ngram.after({3, 4, 5, 3}), IsEmpty());
  EXPECT_THAT(ngram.after({7, 1, 2, 1, 2}, 5), ElementsAre(1, 2, 1, 2, 1));
}

TEST_P(Lookups, AnNgramIsThatOfAPlainSearch) {
  Proposing ngram(GetParam(), {.shortest = 3, .longest = 6});
  Random random(5);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<int> tokens(random.between(2, kContext - kMostDrafts));
    for (int& token : tokens) token = random.between(0, 2 + trial % 12);
    std::vector<int> longer = tokens;
    for (int size = std::min<int>(6, std::ssize(tokens)); size >= 3 && longer == tokens; --size) {
      const auto found =
          std::find_end(tokens.begin(), tokens.end() - 1, tokens.end() - size, tokens.end());
      for (int i = 0; found != tokens.end() - 1 && i < 9; ++i)
        longer.push_back(longer[found - tokens.begin() + size + i]);
    }
    EXPECT_EQ(ngram.after(tokens, 9),
              std::vector(longer.begin() + std::ssize(tokens), longer.end()));
  }
}

TEST_P(Lookups, ASuffixGoesWithTheMajorityWhileItIsLargeEnough) {
  const std::vector<int> tokens{1, 2, 3, 10, 1, 2, 3, 11, 1, 2, 4, 12, 1, 2};
  EXPECT_THAT(Proposing(GetParam(), {.votes = true}).after(tokens), ElementsAre(3, 11, 1, 2));
  EXPECT_THAT(Proposing(GetParam(), {.votes = true, .least_share = 0.5F}).after(tokens),
              ElementsAre(3));
  EXPECT_THAT(Proposing(GetParam(), {.votes = true, .drafts_per_token = 1}).after(tokens),
              ElementsAre(3, 11));
}

TEST_P(Lookups, ASuffixIsFoundInEarlierAnswersUntilTheyAreOverwritten) {
  Proposing suffix(GetParam(), {.longest = 24, .votes = true, .corpus_tokens = 1000});
  suffix.remember({20, 21, 22, 23, 24, -1, 30, 31, -1});
  EXPECT_THAT(suffix.after({5, 20, 21}), ElementsAre(22, 23, 24));
  EXPECT_THAT(suffix.after({21, 22, 9, 20, 21, 22}), ElementsAre(23, 24)) << "the longer match";
  EXPECT_THAT(suffix.after({21, 22, 9, 21, 22}, 1), ElementsAre(9)) << "its own among equals";
  EXPECT_THAT(suffix.after({5, 23, 24}), IsEmpty());

  std::vector<int> more(2500, 40);
  more.insert(more.end(), {41, 42, 43, -1});
  suffix.remember(more);
  EXPECT_THAT(suffix.after({5, 20, 21}), IsEmpty());
  EXPECT_THAT(suffix.after({5, 40, 41}), ElementsAre(42, 43));
}

INSTANTIATE_TEST_SUITE_P(Backends, Lookups, testing::ValuesIn(devices()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace quire::test
