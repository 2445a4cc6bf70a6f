#include "backends/cuda/batch.h"

#include <algorithm>
#include <map>
#include <set>

#include <gtest/gtest.h>

#include "support/random.h"

namespace quire::cuda {
namespace {

Step random_step(test::Random& random, int rows) {
  Step step;
  const int longest = random.pick({20, 600, 100000});
  for (int row = 0; row < rows; ++row) {
    const int position = random.between(0, random.pick({20, longest}));
    const int length = random.chance(0.8) ? 1 : random.between(2, 400);
    step.spans.push_back({RowId{row}, position, length, 1, true, {}});
  }
  return step;
}

void count_parts(const Batch& batch, const Division& division, std::vector<int>& covered) {
  std::map<int, std::map<int, DecodePart>> contexts;
  std::set<int> partials;
  for (const DecodePart& part : batch.parts) {
    ASSERT_EQ(batch.places.at(part.token).position, part.position);
    ASSERT_TRUE(contexts[part.token].emplace(part.split, part).second);
    if (part.splits == 1) continue;
    ASSERT_LT(part.first_partial + part.split, division.splits);
    ASSERT_TRUE(partials.insert(part.first_partial + part.split).second);
  }
  for (const auto& [token, parts] : contexts) {
    int key = 0;
    for (const auto& [split, part] : parts) {
      ASSERT_EQ(part.splits, std::ssize(parts));
      ASSERT_LT(split, part.splits);
      ASSERT_EQ(part.first_key, key);
      ASSERT_GT(part.end_key, key);
      key = part.end_key;
    }
    ASSERT_EQ(key, round_up(batch.places[token].position + 1, kKeyTile));
    ++covered[token];
  }
  ASSERT_LE(std::ssize(batch.parts), division.most_parts(static_cast<int>(contexts.size())));
}

// Graphs and scratch memory are sized by these bounds.
TEST(CudaBatch, CoversEveryTokenOnceWithinItsBounds) {
  test::Random random(1);
  for (int trial = 0; trial < 600; ++trial) {
    const int rows = random.pick({1, 2, 7, 40, 50, 300});
    const Division division{.tile_tokens = random.pick({1, 18, 128}),
                            .only_tiles = random.chance(0.1),
                            .splits = random.between(1, kMaxSplits)};
    const Batch batch =
        plan_batch(random_step(random, rows), std::vector<Sampling>(rows), division);

    std::vector<int> covered(batch.places.size());
    ASSERT_NO_FATAL_FAILURE(count_parts(batch, division, covered));
    for (const QueryTile& tile : batch.tiles) {
      ASSERT_LE(tile.length, division.tile_tokens);
      for (int i = 0; i < tile.length; ++i) {
        ASSERT_EQ(batch.places.at(tile.token + i).position, tile.position + i);
        ASSERT_TRUE(batch.places[tile.token + i].is_stored_first);
        ++covered[tile.token + i];
      }
    }
    ASSERT_EQ(covered, std::vector<int>(covered.size(), 1));
  }
}

TEST(CudaBatch, AStepWithDraftsFitsItsGraphOrHasNone) {
  test::Random random(4);
  int recorded = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const StepLimits limits{1024, 8192, random.pick({1024, 2048})};
    Step step;
    for (int room = random.pick({2, 30, 200, limits.doubtful()}); room > 1;) {
      const int length = random.between(2, std::min(room, 1 + kMostDrafts));
      step.spans.push_back(
          {RowId(step.spans.size()), random.between(0, 3000), length, length, true});
      step.spans.back().ahead.drafts = length - 1;
      room -= length;
    }
    for (int prompts = random.between(0, 3); prompts > 0; --prompts)
      step.spans.push_back({RowId(step.spans.size()), 0, random.pick({1, 1, 40}), 1, true});
    const Division division{32, random.chance(0.2),  33, random.chance(0.5),
                            0,  random.pick({1, 4}), 8};
    Batch batch = plan_batch(step, std::vector<Sampling>(limits.rows), division);
    const int exact = batch.shape().tokens;
    batch.pad_for_graph(limits, division);  // It checks that nothing is cut off.
    const Shape shape = batch.shape();
    EXPECT_LE(shape.parts, division.most_parts(Division::most_contexts(limits)));
    EXPECT_EQ(division.part_tokens(shape.tokens), division.part_tokens(exact));
    recorded +=
        static_cast<int>(std::ranges::count(decoding_shapes(limits, division, true), shape));
  }
  EXPECT_GT(recorded, 200);
}

TEST(CudaBatch, FitsTheShapeOfItsGraph) {
  test::Random random(3);
  int mixed = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const int rows = random.between(1, random.pick({4, 40, 300}));
    Step step = random_step(random, rows);
    for (Span& span : step.spans) span.length = trial % 2 == 0 ? 1 : ceil_div(span.length, 20);
    const Division division{32, random.chance(0.2), 33};
    Batch batch = plan_batch(step, std::vector<Sampling>(rows), division);
    const int most_rows = rows + random.between(0, 9);
    const StepLimits limits{most_rows, batch.shape().tokens + random.between(0, 20), most_rows};

    const std::optional<Shape> shape = graph_shape(batch, limits, division);
    if (!shape) continue;
    batch.pad(*shape);  // It checks that nothing is cut off.
    EXPECT_LE(shape->tokens, limits.tokens);
    EXPECT_LE(shape->outputs, limits.outputs);
    EXPECT_LE(shape->parts, division.most_parts(Division::most_contexts(limits)));
    EXPECT_LE(shape->tiles, division.most_tiles(limits));
    if (batch.only_decodes) {
      EXPECT_EQ(std::ranges::count(decoding_shapes(limits, division), *shape), 1);
    } else {
      ++mixed;
    }
  }
  EXPECT_GT(mixed, 100);
}

TEST(CudaBatch, KeepsTheLastGrantOfAnEntry) {
  const Step step{
      .grants = {{RowId{0}, 0, PageId{5}}, {RowId{0}, 1, PageId{6}}, {RowId{0}, 0, PageId{7}}}};
  const Batch batch = plan_batch(step, {}, {});
  ASSERT_EQ(batch.grants.size(), 2U);
  EXPECT_EQ(batch.grants[0].page, PageId{7});
  EXPECT_EQ(batch.grants[1].page, PageId{6});
}

}  // namespace
}  // namespace quire::cuda
