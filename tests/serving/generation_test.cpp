#include <future>

#include <gmock/gmock.h>

#include "base/utf8.h"
#include "serving/fixture.h"
#include "serving/parrot.h"
#include "serving/text_codec.h"
#include "support/random.h"

namespace quire::serving {
namespace {

using Reason = Ending::Reason;
using testing::ElementsAre;

std::vector<TokenId> ids_of(const Output& output) {
  std::vector<TokenId> ids;
  ids.reserve(output.tokens.size());
  for (const ScoredToken& scored : output.tokens) ids.push_back(scored.token);
  return ids;
}

TEST_F(ServiceTest, NeverSplitsACharacter) {
  std::string joined;
  for (const Output& output : stream(force("ᚠ𓅓🪿é"))) {
    EXPECT_TRUE(utf8::is_valid(output.text));
    joined += output.text;
  }
  EXPECT_EQ(joined, " ᚠ𓅓🪿é");
}

TEST_F(ServiceTest, MarksACharacterThatTheLimitCutsOff) {
  Request request = force("𓅓");
  request.max_tokens = 2;
  const Output output = service().complete(request)[0];
  EXPECT_EQ(output.text, " \uFFFD");
  EXPECT_EQ(output.ending, Ending{Reason::length});
}

TEST_F(ServiceTest, StopsAtAStringThatSpansTokens) {
  Request request = force("north south east west");
  request.stop_strings = {"uth ea"};
  const Output output = service().complete(request)[0];
  EXPECT_EQ(output.text, " north so");
  EXPECT_EQ(output.ending, (Ending{Reason::stop, "uth ea"}));
  EXPECT_EQ(ids_of(output), force("north south ea").prompts[0]);

  request.keep_stop_text = true;
  EXPECT_EQ(service().complete(request)[0].text, " north south ea");
}

TEST_F(ServiceTest, MatchesStopStringsOnlyPastMinTokens) {
  Request request = force("xyxyxy");
  request.stop_strings = {"y"};
  request.min_tokens = 3;  // The space, x and y.
  EXPECT_EQ(service().complete(request)[0].text, " xyx");
}

TEST_F(ServiceTest, CountsAStopTokenButHidesItsText) {
  Request request = force("tube");
  const TokenId b = request.prompts[0][3];
  request.stop_tokens = {b};
  const Output output = service().complete(request)[0];
  EXPECT_EQ(output.text, " tu");
  EXPECT_EQ(output.tokens.back().token, b);
  EXPECT_EQ(output.ending, (Ending{Reason::stop, b}));

  request.keep_stop_text = true;
  EXPECT_EQ(service().complete(request)[0].text, " tub");
}

TEST_F(ServiceTest, ShowsSpecialTokensOnRequest) {
  Request request = force("a<s>b");
  EXPECT_EQ(service().complete(request)[0].text, " ab");
  request.skip_special_tokens = false;
  EXPECT_EQ(service().complete(request)[0].text, " a<s>b");
}

// The expected text comes from the text that was forced, with no detokenizer or scanner.
TEST_F(ServiceTest, StreamedAndWholeResultsBothEqualTheForcedText) {
  for (int seed = 0; seed < 200; ++seed) {
    test::Random random(seed);
    const auto words = [&](int count) {
      std::string text;
      while (count-- > 0) text += random.pick({"a", "ab", " so", "th", "é", "𓅓"});
      return text;
    };
    std::string expected = " t" + words(random.between(0, 25));
    Request request = force(expected.substr(1));
    request.stop_strings = {words(random.between(1, 3))};
    request.keep_stop_text = random.chance(0.5);
    request.choices = random.between(1, 3);
    request.logprobs = 2;
    if (const size_t at = expected.find(request.stop_strings[0]); at != std::string::npos) {
      expected.resize(at + (request.keep_stop_text ? request.stop_strings[0].size() : 0));
    }

    std::vector<std::string> streamed(request.choices);
    std::vector<int> endings(request.choices);
    for (const Output& output : stream(request)) {
      ASSERT_EQ(endings[output.choice], 0) << seed;
      ASSERT_TRUE(utf8::is_valid(output.text)) << seed;
      ASSERT_EQ(output.offsets.size(), output.tokens.size()) << seed;
      streamed[output.choice] += output.text;
      endings[output.choice] += output.ending.has_value();
    }
    for (const Output& whole : service().complete(request)) {
      ASSERT_EQ(whole.text, expected) << seed;
      ASSERT_EQ(streamed[whole.choice], expected) << seed;
      ASSERT_EQ(endings[whole.choice], 1) << seed;
    }
  }
}

TEST_F(ServiceTest, GivesOffsetsInCharacters) {
  Request request = force("éab");
  request.logprobs = 0;
  // The space, two bytes, "ab" and EOS.
  EXPECT_THAT(service().complete(request)[0].offsets, ElementsAre(0, 1, 1, 2, 4));

  // In a prompt, neither an added BOS nor the space before the first word is part of the text.
  std::vector<TokenId> prompt = force("so éab").prompts[0];
  prompt.insert(prompt.begin(), TokenId{1});
  EXPECT_THAT(token_offsets(*service().codec().tokenizer(), prompt, "so éab"),
              ElementsAre(0, 0, 2, 3, 3, 4));
}

TEST_F(ServiceTest, NumbersChoicesByPromptThenChoice) {
  Request request = force("a");
  request.prompts.push_back(force("b").prompts[0]);
  request.choices = 2;
  std::string texts;
  for (const Output& output : service().complete(request)) texts += output.text;
  EXPECT_EQ(texts, " a a b b");
}

TEST_F(ServiceTest, AbortsWhenTheGenerationIsDestroyedAndFreesTheQueue) {
  options.queue.sequences = 1;
  Request endless = force("a");
  endless.ignore_eos = true;
  endless.seed = test::kSlowSeed;
  auto ending = std::make_shared<std::promise<Ending>>();
  {
    const Generation generation = service().generate(
        endless, collect([ending](auto outputs) { ending->set_value(*outputs[0].ending); }));
    EXPECT_THROW(service().complete(force("b")), Unavailable);
  }
  EXPECT_EQ(ending->get_future().get().reason, Reason::aborted);
  EXPECT_EQ(service().complete(force("b"))[0].text, " b");
}

TEST_F(ServiceTest, LeaksNoRoomInTheQueue) {
  options.queue = {.sequences = 1, .prompt_tokens = 1};
  for (int i = 0; i < 100; ++i) {
    Request request = force("north south");
    if (i % 3 == 0) request.stop_strings = {"th"};
    if (i % 3 == 1) request.max_tokens = 0;
    ASSERT_NO_THROW(service().complete(request)) << i;
  }
}

TEST_F(ServiceTest, EndsEveryRequestWhenTheEngineFails) {
  Request bystander = force("a");
  bystander.ignore_eos = true;
  bystander.seed = test::kSlowSeed;
  auto ending = std::make_shared<std::promise<Ending>>();
  const Generation generation = service().generate(
      bystander, collect([ending](auto outputs) { ending->set_value(*outputs[0].ending); }));
  Request fatal = force("b");
  fatal.seed = test::kFailingSeed;

  EXPECT_THROW(service().complete(fatal), Unavailable);
  EXPECT_EQ(ending->get_future().get().reason, Reason::failed);
  EXPECT_EQ(service().failure(), "the parrot is no more");
  EXPECT_THROW(service().complete(force("c")), Unavailable);
}

TEST_F(ServiceTest, RefusesToPoolWithAModelThatGenerates) {
  EXPECT_THROW((void)service().pool({.prompts = {{.tokens = {TokenId{5}}}}}, [](const Output&) {}),
               RequestError);
}

TEST_F(ServiceTest, MayBeDestroyedBeforeItsGenerations) {
  Request endless = force("a");
  endless.ignore_eos = true;
  endless.seed = test::kSlowSeed;
  auto token = std::make_shared<int>();
  const Generation generation = service().generate(endless, [token](const Output&) {});
  restart();
  EXPECT_EQ(token.use_count(), 1);
}

TEST_F(ServiceTest, TellsTheObserverBeforeTheSink) {
  auto total = std::make_shared<Activity>();
  service().observe([total](const Activity& activity) {
    if (activity.output_tokens == 0) return;
    total->prompt_tokens += activity.prompt_tokens;
    total->output_tokens += activity.output_tokens;
    for (const EndedChoice& choice : activity.ended_choices) total->ended_choices.push_back(choice);
  });
  Request request = force("tub");
  request.choices = 2;
  request.seed = test::kSlowSeed;
  service().complete(request);

  EXPECT_EQ(total->prompt_tokens, 8);
  EXPECT_EQ(total->output_tokens, 10);
  ASSERT_EQ(total->ended_choices.size(), 2);
  const Timings timings = *total->ended_choices[0].timings;
  EXPECT_GE(timings.queued, 0);
  EXPECT_GE(timings.prefill, 0.005);
  EXPECT_GE(timings.decode, 0.020);
  EXPECT_NEAR(timings.total, timings.queued + timings.prefill + timings.decode, 1e-9);
}

}  // namespace
}  // namespace quire::serving
