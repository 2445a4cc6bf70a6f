#include <climits>

#include <gmock/gmock.h>

#include "media/resize.h"

namespace quire::media {
namespace {

using testing::ElementsAre;

Image square() { return {{2, 2}, {1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4}}; }

TEST(Crop, TakesAPart) {
  EXPECT_THAT(crop(square(), 0, 1, {2, 1}).rgb, ElementsAre(2, 2, 2, 4, 4, 4));
}

TEST(Crop, FillsWhatIsOutside) {
  EXPECT_THAT(crop(square(), 1, -1, {1, 4}, {7, 8, 9}).rgb,
              ElementsAre(7, 8, 9, 3, 3, 3, 4, 4, 4, 7, 8, 9));
  EXPECT_THAT(crop(square(), -1, 1, {4, 1}).rgb, ElementsAre(0, 0, 0, 2, 2, 2, 4, 4, 4, 0, 0, 0));
  for (const int far : {INT_MIN, -1, 2, INT_MAX}) {
    EXPECT_THAT(crop(square(), far, 0, {1, 1}, {7, 8, 9}).rgb, ElementsAre(7, 8, 9));
    EXPECT_THAT(crop(square(), 0, far, {1, 1}, {7, 8, 9}).rgb, ElementsAre(7, 8, 9));
  }
}

}  // namespace
}  // namespace quire::media
