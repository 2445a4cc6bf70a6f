#pragma once

// Numbered messages to any number of subscribers. modules/zmq_publisher.cpp provides it.

#include <cstdint>
#include <string>
#include <vector>

namespace quire::cluster {

struct PublisherOptions {
  std::string endpoint = "tcp://*:5557";
  // Where a subscriber asks for those that it has missed, if anywhere.
  std::string replay_endpoint;
  std::string topic;
  int kept_messages = 10'000;     // For that.
  int queued_messages = 100'000;  // For a slow subscriber. It misses the rest.
};

class Publisher {
 public:
  virtual ~Publisher() = default;

  // Never waits. One thread at a time calls it.
  virtual void publish(std::vector<uint8_t> message) = 0;
};

// The entry of the module. The caller owns the result. Throws an Error that names the endpoint.
using OpenPublisher = Publisher*(const PublisherOptions& options);

}  // namespace quire::cluster
