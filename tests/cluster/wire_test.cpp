#include "cluster/wire.h"

#include <gtest/gtest.h>

#include "cluster/messages.h"
#include "cluster/shared_layout.h"
#include "support/random.h"

namespace quire::cluster {
namespace {

Order some_step() {
  return Step{.setups = {{RowId{3}, {0, 2}, 2, {.seed = 7, .temperature = 0.5F}}},
              .grants = {{RowId{3}, 0, PageId{9}, 1}},
              .spans = {{.row = RowId{3}, .length = 2, .outputs = 1, .draws = true}},
              .tokens = {TokenId{5}, TokenId{6}}};
}

Order some_adapter() {
  return order::LoadAdapter{1, {4, "name", {{{WeightId{2}, true}, {1, Bytes(6), Bytes(3)}}}}};
}

TEST(Wire, CarriesEveryMember) {
  const Step step = std::get<Step>(decode_order(encode_order(some_step())));
  EXPECT_EQ(step.setups.at(0).sampling.temperature, 0.5F);
  EXPECT_EQ(step.grants.at(0).page, PageId{9});
  EXPECT_TRUE(step.spans.at(0).draws);
  EXPECT_EQ(step.tokens, (std::vector{TokenId{5}, TokenId{6}}));
  const Adapter adapter =
      std::get<order::LoadAdapter>(decode_order(encode_order(some_adapter()))).adapter;
  EXPECT_EQ(adapter.find({WeightId{2}, true})->down.size(), 6);
}

TEST(Wire, RefusesWhatIsCutShortOrTooLong) {
  Bytes bytes = encode_order(some_step());
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(decode_order(std::span(bytes).first(size)), Error);
  bytes.emplace_back();
  EXPECT_THROW(decode_order(bytes), Error);
}

TEST(Wire, ReadsDamagedBytesOrRefusesThem) {
  test::Random random(1);
  int refused = 0;
  for (int run = 0; run < 20'000; ++run) {
    Bytes bytes = encode_order(random.chance(0.5) ? some_step() : some_adapter());
    bytes[random.between(0, static_cast<int>(bytes.size()) - 1)] =
        static_cast<std::byte>(random.between(0, 255));
    try {
      EXPECT_LE(encode_order(decode_order(bytes)).size(), bytes.size());
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(SharedLayout, GivesEachStageItsOwnTables) {
  const std::vector<CacheLayout> stages{{{0, 8, 8}, 0}, {{8, 8, 8}, 1}, {{}, 2}};
  const CacheLayout shared = cover(stages);
  ASSERT_EQ(shared, (CacheLayout{{0, 8, 8, 8}, 2}));
  std::vector<PageGrant> grants;
  for (int table = 0; table < shared.tables(); ++table) {
    for (int index = 0; index < 2; ++index)
      grants.push_back({RowId{0}, index, PageId{10 * table + index}, table});
  }
  const auto pages_of = [&](const CacheLayout& own) {
    std::vector<std::vector<int>> pages(own.tables());
    for (const PageGrant& grant : own_grants(grants, shared, own))
      pages.at(grant.table).push_back(raw(grant.page));
    return pages;
  };
  using Pages = std::vector<std::vector<int>>;
  EXPECT_EQ(pages_of(stages[0]), (Pages{{0, 1}, {10, 11}, {20, 21}}));
  EXPECT_EQ(pages_of(stages[1]), (Pages{{10, 11}, {20, 21}, {30, 31}, {40}, {50}}));
  EXPECT_EQ(pages_of(stages[2]), (Pages{{40, 41}, {50, 51}}));
}

}  // namespace
}  // namespace quire::cluster
