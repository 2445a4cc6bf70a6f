#include "server/routes.h"

#include <gtest/gtest.h>

namespace quire::server {
namespace {

TEST(Route, TakesOneWholeSegmentForItsId) {
  const Route cancel{.path = "/r/{id}/cancel"};
  const Route get{.path = "/r/{id}"};
  EXPECT_TRUE(cancel.matches("/r/a/cancel"));
  EXPECT_TRUE(get.matches("/r/a/"));
  for (const char* path : {"", "/r", "/r/", "/r//cancel", "/r/a/b/cancel", "/r/a/cancels"}) {
    EXPECT_FALSE(cancel.matches(path)) << path;
    EXPECT_FALSE(get.matches(path)) << path;
  }
}

}  // namespace
}  // namespace quire::server
