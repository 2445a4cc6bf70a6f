#pragma once

#include <chrono>

namespace quire::server::http {

struct Timeouts {
  // A pooling proxy must be the one to close, or it will send requests into a closing connection.
  // Google Cloud's load balancers wait longest: 600 s.
  std::chrono::milliseconds idle = std::chrono::seconds(620);
  // For a TLS handshake, for a whole head, and for any progress on a body.
  std::chrono::milliseconds stall = std::chrono::seconds(60);
  // The silence in an event stream after which it gets a comment. 0 sends none.
  std::chrono::milliseconds heartbeat{0};
};

}  // namespace quire::server::http
