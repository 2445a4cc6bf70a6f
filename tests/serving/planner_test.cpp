#include "serving/planner.h"

#include <set>

#include <gmock/gmock.h>

#include "serving/fixture.h"
#include "serving/text_codec.h"

namespace quire::serving {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr TokenId kFiller{100};

Request of_length(int tokens) {
  return {.prompts = {std::vector<TokenId>(tokens, kFiller)}, .ignore_eos = true};
}

TEST_F(ServiceTest, FillsTheContextAndNoMore) {
  EXPECT_EQ(service().complete(of_length(kContext - 1))[0].tokens.size(), 1);
  EXPECT_THAT(refusal(of_length(kContext)),
              AllOf(StartsWith("prompts: This model's maximum context length is 256 tokens."),
                    HasSubstr("has 256 input tokens")));

  Request request = of_length(kContext - 4);
  request.default_max_tokens = 16;
  EXPECT_EQ(service().complete(request)[0].tokens.size(), 4);
  request.max_tokens = 4;
  EXPECT_EQ(refusal(request), "accepted");
  request.max_tokens = 5;
  EXPECT_THAT(refusal(request), StartsWith("max_tokens: This model's maximum context length"));
}

TEST_F(ServiceTest, ScoresAPromptThatFillsTheContext) {
  Request request = of_length(kContext);
  request.max_tokens = 0;
  request.prompt_logprobs = 1;
  const Output output = service().complete(request)[0];
  EXPECT_EQ(output.prompt_scores.size(), kContext - 1);
  EXPECT_TRUE(output.tokens.empty());
}

TEST_F(ServiceTest, TruncatesFromEitherSide) {
  Request request = force("tubes");
  request.truncation.tokens = 2;
  EXPECT_EQ(service().complete(request)[0].text, "es");
  request.truncation.keep_start = true;
  EXPECT_EQ(service().complete(request)[0].text, " t");

  request = of_length(1000);
  request.truncation.tokens = Truncation::kWhatFits;
  request.max_tokens = 6;
  service().truncate(request);
  EXPECT_EQ(request.prompts[0].size(), kContext - 6);
}

TEST_F(ServiceTest, RefusesWhatWouldMultiplyBeyondReason) {
  Request request = of_length(200);
  request.prompts.resize(2, request.prompts[0]);
  request.choices = 4096;
  EXPECT_THAT(refusal(request), StartsWith("choices: "));
  request.choices = 2048;
  request.prompt_logprobs = 20;
  EXPECT_THAT(refusal(request), StartsWith("choices: "));
}

TEST_F(ServiceTest, CountsGatheredLogprobs) {
  Request request = of_length(1);
  request.choices = 4096;
  request.logprobs = 20;
  request.max_tokens = 200;
  EXPECT_THAT(refusal(request), StartsWith("max_tokens: The reply has room"));

  Planner planner({.context = 131072, .vocab_size = 1000}, options);
  request.choices = 1;
  request.max_tokens.reset();
  EXPECT_EQ(planner.plan(request)[0].max_tokens, 131071);
  request.choices = 8;
  EXPECT_EQ(planner.plan(request)[0].max_tokens, ((1 << 24) - 8) / (8 * 22));
  request.streams = true;
  EXPECT_EQ(planner.plan(request)[0].max_tokens, 131071);
}

TEST_F(ServiceTest, StopsTokenizingOnlyWhatCannotFit) {
  const text::Tokenizer& tokenizer = *service().codec().tokenizer();
  for (const std::string_view piece : {"ab", " so", "<s>", "é", "th e"}) {
    std::string text;
    for (int i = 0; i < 60; ++i) {
      text += piece;
      const std::vector<TokenId> tokens = tokenizer.encode(text, true);
      EXPECT_EQ(tokenizer.encode(text, true, tokens.size()), tokens);
      EXPECT_THROW(tokenizer.encode(text, true, tokens.size() - 1), text::TooManyTokens);
    }
  }
}

TEST_F(ServiceTest, TakesPenaltiesFromAnOverrideAndRefusesTheUnknown) {
  options.generation.overrides = R"({"presence_penalty": 1, "frequency_penalty": 0.5, "x": null})";
  Request request = force("a");
  request.presence_penalty = 0;
  const Sampling sampling = samplings(request)[0];
  EXPECT_EQ(sampling.presence_penalty, 0);
  EXPECT_EQ(sampling.frequency_penalty, 0.5);
  EXPECT_EQ(samplings(force("a"))[0].presence_penalty, 1);
  restart();
  options.generation.overrides = R"({"num_beams": 4})";
  EXPECT_THAT([&] { service(); }, ThrowsMessage<Error>(HasSubstr("num_beams is not supported")));
}

TEST_F(ServiceTest, GivesChoicesConsecutiveSeeds) {
  Request request = force("a");
  request.seed = 7;
  request.choices = 3;
  std::set<uint64_t> seeds;
  for (const Sampling& sampling : samplings(request)) seeds.insert(sampling.seed);
  EXPECT_EQ(seeds, (std::set<uint64_t>{7, 8, 9}));
}

TEST_F(ServiceTest, DrawsMissingSeedsFromTheServiceSeed) {
  const auto draw = [&] { return samplings(force("a"))[0].seed; };
  const uint64_t first = draw();
  EXPECT_NE(draw(), first);
  restart();
  EXPECT_EQ(draw(), first);
  restart();
  options.seed = 1;
  EXPECT_NE(draw(), first);
}

TEST_F(ServiceTest, TakesDefaultsFromTheGenerationConfig) {
  write("generation_config.json",
        R"({"temperature": 0.5, "top_p": 0.75, "top_k": 20, "min_p": null, "max_new_tokens": 3,
            "repetition_penalty": 1.25})");
  Request request = of_length(5);
  request.top_k = 7;
  const Sampling sampling = samplings(request)[0];
  EXPECT_EQ(sampling.temperature, 0.5);
  EXPECT_EQ(sampling.top_p, 0.75);
  EXPECT_EQ(sampling.top_k, 7);
  EXPECT_EQ(sampling.repetition_penalty, 1.25);

  EXPECT_EQ(service().complete(request)[0].tokens.size(), 3);
  request.max_tokens = 9;
  EXPECT_EQ(service().complete(request)[0].tokens.size(), 9);
}

TEST_F(ServiceTest, LetsAnOverrideCapTheOutput) {
  write("generation_config.json", R"({"temperature": 0.5})");
  options.generation.overrides = R"({"temperature": 0.25, "max_new_tokens": 3})";
  Request request = of_length(5);
  request.max_tokens = 9;
  EXPECT_EQ(samplings(request)[0].temperature, 0.25);
  EXPECT_EQ(service().complete(request)[0].tokens.size(), 3);
}

TEST_F(ServiceTest, KeepsTheEosListWhenTheRestOfTheConfigIsOff) {
  write("generation_config.json", R"({"temperature": 0.5, "eos_token_id": [2, 100, 99999]})");
  options.generation.use_config = false;
  Request request = of_length(5);
  request.ignore_eos = false;
  EXPECT_EQ(samplings(request)[0].temperature, 1);
  EXPECT_EQ(service().complete(request)[0].ending, (Ending{Ending::Reason::stop, kFiller}));
}

TEST_F(ServiceTest, NamesTheFaultInAGenerationConfig) {
  write("generation_config.json", R"({"top_p": "high"})");
  EXPECT_THAT([&] { service(); },
              ThrowsMessage<Error>(HasSubstr("generation_config.json: top_p cannot be \"high\"")));
}

TEST_F(ServiceTest, KeepsTheTemperatureFromOverflowing) {
  Request request = force("a");
  request.temperature = 1e-30F;
  EXPECT_EQ(samplings(request)[0].temperature, 0.01F);
}

}  // namespace
}  // namespace quire::serving
