#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/block_events.h"
#include "serving/options.h"

namespace quire::serving {

// Publishes what enters and leaves each replica's cache, in the form that vLLM's routers read.
class EventStream {
 public:
  // Throws an Error if an endpoint cannot be used.
  EventStream(const cluster::PublisherOptions& options, int replicas, int block_tokens);

  void publish(int replica, std::span<const engine::BlockEvent> events);

 private:
  int block_tokens_;
  std::vector<std::unique_ptr<cluster::Publisher>> publishers_;
};

}  // namespace quire::serving
