#include "serving/balancer.h"

#include <gtest/gtest.h>

namespace quire::serving {
namespace {

constexpr int kTokens = 400;
constexpr int kFeatures = 200;

std::shared_ptr<const MediaItem> item(int content) {
  return seal({.inputs = {std::byte(content)},
               .patches = std::vector<Patch>(kFeatures),
               .sources = std::vector<int32_t>(kFeatures)});
}

class Balancing : public testing::Test {
 protected:
  // The prompts have the same tokens, and each ends before the next comes.
  Balancer::Choice send(engine::Media media, int tokens = kTokens) {
    const engine::Request request{.prompt = std::vector<TokenId>(tokens),
                                  .media = std::move(media)};
    const Balancer::Choice choice = balancer_.choose(balancer_.mark(request), tokens, {});
    balancer_.end_prompt(choice);
    balancer_.end_sequence(choice);
    return choice;
  }

 private:
  Balancer balancer_{2, {.limits = {.page_size = 16}, .pages = 1000, .prefix_caching = true}};
};

TEST_F(Balancing, AnImageEndsTheSharedPrefixUnlessItIsTheSame) {
  const auto with_image = [](int content) {
    return engine::Media{.inserts = {{.item = item(content), .position = 70}}};
  };
  const int first = send(with_image(1)).replica;
  const Balancer::Choice again = send(with_image(1));
  EXPECT_EQ(again.replica, first);
  EXPECT_EQ(again.tokens, kTokens - 384);
  EXPECT_EQ(send(with_image(2)).tokens, kTokens - 64);
}

TEST_F(Balancing, ARecordingGoesWhereItWasHeardBefore) {
  const int first = send({.source = item(1)}, 1).replica;
  const Balancer::Choice again = send({.source = item(1)}, 4);
  EXPECT_EQ(again.replica, first);
  EXPECT_EQ(again.tokens, 4);
  const Balancer::Choice other = send({.source = item(2)}, 1);
  EXPECT_NE(other.replica, first);
  EXPECT_EQ(other.tokens, 1 + kFeatures);
  EXPECT_EQ(send({.source = item(2)}, 4).replica, other.replica);
  EXPECT_EQ(send({.source = item(1)}, 4).replica, first);
}

TEST_F(Balancing, PromptsWithOtherRecordingsShareNoPrefix) {
  send({.source = item(1)});
  EXPECT_EQ(send({.source = item(1)}).tokens, kTokens - 384);
  EXPECT_EQ(send({.source = item(2)}).tokens, kTokens + kFeatures);
}

}  // namespace
}  // namespace quire::serving
