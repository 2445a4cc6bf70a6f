#include "program/cache_layout.h"

#include <map>
#include <tuple>

#include <gtest/gtest.h>

#include "support/random.h"

namespace quire {
namespace {

TEST(CacheLayout, LayersOfOneKindMakeOnePage) {
  const CachePlan plan = plan_cache(std::vector<CachePiece>(28, {0, 4096}), 0, 64);
  EXPECT_EQ(plan.layout.windows, std::vector{0});
  EXPECT_EQ(plan.page_bytes(), 28 * 4096);
}

TEST(CacheLayout, FiveSlidingLayersToAFullOneMakeSixTables) {
  std::vector<CachePiece> pieces(48, {1024, 4096});
  for (int layer = 5; layer < 48; layer += 6) pieces[layer].window = 0;
  const CachePlan plan = plan_cache(pieces, 0, 64);
  EXPECT_EQ(plan.layout.windows, (std::vector{0, 1024, 1024, 1024, 1024, 1024}));
  EXPECT_EQ(plan.page_bytes(), 8 * 4096);
}

TEST(CacheLayout, PiecesNeverOverlapAndTheStateFits) {
  test::Random random(1);
  for (int round = 0; round < 500; ++round) {
    std::vector<CachePiece> pieces(random.between(0, 40));
    for (CachePiece& piece : pieces)
      piece = {random.pick({0, 8, 100}), random.pick<size_t>({64, 128, 192})};
    const size_t state = random.between(0, 5000);
    const CachePlan plan = plan_cache(pieces, state, 64);
    EXPECT_GE(plan.layout.state_pages * plan.page_bytes(), state);
    std::map<std::tuple<int, int, size_t>, int> users;
    for (size_t i = 0; i < pieces.size(); ++i) {
      const auto [table, unit, offset] = plan.places[i];
      ASSERT_EQ(plan.layout.windows.at(table), pieces[i].window);
      ASSERT_TRUE(unit < plan.units && offset + pieces[i].bytes <= plan.unit_bytes);
      for (size_t byte = offset; byte < offset + pieces[i].bytes; byte += 64) {
        ASSERT_EQ((++users[{table, unit, byte}]), 1);
      }
    }
  }
}

}  // namespace
}  // namespace quire
