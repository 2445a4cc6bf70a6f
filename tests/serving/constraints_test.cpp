#include <string>
#include <thread>
#include <vector>

#include <gmock/gmock.h>

#include "serving/fixture.h"
#include "text/grammar/cache.h"

namespace quire::serving {
namespace {

using testing::StartsWith;
using text::grammar::Cache;
using text::grammar::Source;

// The fixture's tokenizer needs several tokens for each marker.
class ConstraintsTest : public ServiceTest {
 protected:
  // The model tries to say exactly `text`, with no space before it.
  Request wanting(std::string_view text, ReasoningMarkers markers, std::string regex = "") {
    Request request = force(text);
    request.prompts[0].erase(request.prompts[0].begin());
    request.reasoning = std::move(markers);
    if (!regex.empty()) request.structure = {Structure::Kind::regex, std::move(regex)};
    return request;
  }

  std::string text_of(Request request) { return service().complete(std::move(request))[0].text; }

  const ReasoningMarkers open{.start = "<?>", .end = "</?>", .open = true};
  const ReasoningMarkers closed{.start = "<?>", .end = "</?>"};
};

TEST_F(ConstraintsTest, AStructureBeginsWhereReasoningEnds) {
  EXPECT_EQ(text_of(wanting("1</2<</?>8", open, "7")), "1</2<</?>7");
  EXPECT_EQ(text_of(wanting("<?>1</?>8", closed, "7")), "<?>1</?>7");
}

TEST_F(ConstraintsTest, AModelThatDoesNotReasonIsHeldFromTheStart) {
  EXPECT_EQ(text_of(wanting("8", closed, "7")), "7");
}

TEST_F(ConstraintsTest, AnAnswerMayBeginLikeTheStartMarker) {
  EXPECT_EQ(text_of(wanting("<7", closed, "<7")), "<7");
  EXPECT_EQ(text_of(wanting("<?>1</?><7", closed, "<7")), "<?>1</?><7");
}

TEST_F(ConstraintsTest, AStructureCanCoverTheReasoning) {
  options.structure.in_reasoning = true;
  EXPECT_EQ(text_of(wanting("1</?>8", open, "7")), "7");
}

TEST_F(ConstraintsTest, ABudgetForcesTheEndMarker) {
  const auto within = [&](int budget, Request request) {
    request.reasoning->budget = budget;
    return text_of(std::move(request));
  };
  EXPECT_EQ(within(2, wanting("12345678", open)), "12</?>78");
  EXPECT_EQ(within(0, wanting("12345678", open, "0")), "</?>0");
  EXPECT_EQ(within(1, wanting("<?>123456", closed)), "<?>1</?>6");
  EXPECT_EQ(within(9, wanting("1</?>23456789", open)), "1</?>23456789");
  EXPECT_EQ(within(1, wanting("12345", closed)), "12345");
}

TEST_F(ConstraintsTest, ABudgetNeedsItsMarkerAllowed) {
  Request request = wanting("1", {.end = "</?>", .open = true, .budget = 1});
  request.allowed_tokens = {kEos};
  EXPECT_THAT(refusal(request), StartsWith("allowed_tokens: The marker"));
}

Source regex(std::string pattern) { return {Source::Syntax::regex, std::move(pattern)}; }

TEST_F(ConstraintsTest, TheCacheDropsWhatWasUsedLeastRecently) {
  const text::Tokenizer tokenizer(folder);
  Cache cache(tokenizer, tokenizer.size(), {.grammars = 2});
  for (const char* pattern : {"a", "b", "a", "c"}) cache.get(regex(pattern));
  EXPECT_TRUE(cache.has(regex("a")));
  EXPECT_FALSE(cache.has(regex("b")));
  EXPECT_TRUE(cache.has(regex("c")));

  Cache tight(tokenizer, tokenizer.size(), {.bytes = 1});
  EXPECT_NE(tight.get(regex("a")), nullptr);
  EXPECT_FALSE(tight.has(regex("a")));
}

TEST_F(ConstraintsTest, TheCacheRemembersARefusal) {
  const text::Tokenizer tokenizer(folder);
  Cache cache(tokenizer, tokenizer.size(), {});
  EXPECT_THROW(cache.get(regex("(")), Error);
  EXPECT_TRUE(cache.has(regex("(")));
  EXPECT_THROW(cache.get(regex("(")), Error);
}

TEST_F(ConstraintsTest, ThreadsShareOneCompilation) {
  const text::Tokenizer tokenizer(folder);
  Cache cache(tokenizer, tokenizer.size(), {});
  std::vector<std::shared_ptr<const text::grammar::Grammar>> results(8);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (auto& result : results)
      threads.emplace_back([&] { result = cache.get(regex("\\w{99}")); });
  }
  EXPECT_THAT(results, testing::Each(cache.get(regex("\\w{99}"))));
}

}  // namespace
}  // namespace quire::serving
