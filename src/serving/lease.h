#pragma once

#include <cstdint>
#include <string>

namespace quire::serving {

// Where the cache of the start of a prompt waits for the instance that is to decode.
struct Lease {
  std::string host;
  uint16_t port = 0;
  std::string id;  // Whoever knows it may read the pages, or end it.
  int tokens = 0;  // With none, nothing waits.
  std::string engine_id;
};

}  // namespace quire::serving
