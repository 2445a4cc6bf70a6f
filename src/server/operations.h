#pragma once

#include <set>
#include <string>
#include <vector>

#include "server/open_requests.h"
#include "server/routes.h"
#include "server/workers.h"

namespace quire::server {

namespace otlp {
class Exporter;
}

// The state of a running server that belongs to no one request.
struct Operations {
  Metrics& metrics;
  otlp::Exporter* traces;  // Null if they are off.
  OpenRequests open_requests;

  // Sleeping, waking and resetting wait for the engine, and take turns on this thread.
  Workers control{1};
  std::set<std::string> sleeping_parts;  // Those that /wake_up has yet to name.
};

// The routes that sleep, wake and reset the cache.
std::vector<Route> control_routes();

}  // namespace quire::server
