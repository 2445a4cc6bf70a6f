#include "server/http/timeouts.h"

#include <gtest/gtest.h>

namespace quire::server::http {
namespace {

// A proxy that reuses a connection just as the server closes it gives its client a 502.
TEST(Timeouts, LetAnIdleConnectionOutliveAPoolingProxys) {
  EXPECT_GT(Timeouts().idle, std::chrono::seconds(90));
}

}  // namespace
}  // namespace quire::server::http
