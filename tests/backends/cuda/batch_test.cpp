#include "backends/cuda/batch.h"

#include <map>
#include <set>

#include <gtest/gtest.h>

#include "support/random.h"

namespace quire::cuda {
namespace {

Step random_step(test::Random& random, int rows) {
  Step step;
  for (int row = 0; row < rows; ++row) {
    const int position = random.between(0, random.pick({20, 600, 100000}));
    const int length = random.chance(0.8) ? 1 : random.between(2, 400);
    step.spans.push_back({RowId{row}, position, length, 1, true, {}});
  }
  return step;
}

// Graphs and scratch memory are sized by these bounds.
TEST(CudaBatch, CoversEveryTokenOnceWithinItsBounds) {
  test::Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const int rows = random.pick({1, 2, 7, 40});
    const int max_splits = random.between(1, kMaxSplits);
    const Batch batch =
        plan_batch(random_step(random, rows), std::vector<Sampling>(rows), max_splits);
    ASSERT_LT(std::ssize(batch.parts), rows + max_splits);

    std::vector<int> covered(batch.places.size());
    std::map<int, std::set<int>> splits;
    std::set<int> partials;
    for (const DecodePart& part : batch.parts) {
      ASSERT_EQ(batch.places.at(part.token).position, part.position);
      ASSERT_TRUE(splits[part.token].insert(part.split).second);
      if (std::ssize(splits[part.token]) == part.splits) ++covered[part.token];
      if (part.splits == 1) continue;
      ASSERT_LT(part.first_partial + part.split, max_splits);
      ASSERT_TRUE(partials.insert(part.first_partial + part.split).second);
    }
    for (const PrefillTile& tile : batch.tiles) {
      for (int i = 0; i < tile.length; ++i) {
        ASSERT_EQ(batch.places.at(tile.token + i).position, tile.position + i);
        ++covered[tile.token + i];
      }
    }
    ASSERT_EQ(covered, std::vector<int>(covered.size(), 1));
  }
}

TEST(CudaBatch, KeepsTheLastGrantOfAnEntry) {
  const Step step{
      .grants = {{RowId{0}, 0, PageId{5}}, {RowId{0}, 1, PageId{6}}, {RowId{0}, 0, PageId{7}}}};
  const Batch batch = plan_batch(step, {}, 1);
  ASSERT_EQ(batch.grants.size(), 2U);
  EXPECT_EQ(batch.grants[0].page, PageId{7});
  EXPECT_EQ(batch.grants[1].page, PageId{6});
}

}  // namespace
}  // namespace quire::cuda
