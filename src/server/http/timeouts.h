#pragma once

#include <chrono>

namespace quire::server::http {

struct Timeouts {
  // A pooling proxy must be the one to close, or it will send requests into a closing connection.
  // Google Cloud's load balancers wait longest: 600 s.
  std::chrono::milliseconds idle = std::chrono::seconds(620);
  // For a whole head, and for any progress on a body.
  std::chrono::milliseconds stall = std::chrono::seconds(60);
};

}  // namespace quire::server::http
