#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/http/descriptor.h"

namespace quire::server::http {

// A TCP port, bound on each address of a host. Until it listens, connections are refused, so a
// probe cannot take a server that is loading for one that is ready.
class Port {
 public:
  struct Socket {
    Descriptor descriptor;
    bool ipv6;
  };

  // An empty host means all interfaces, and number 0 a free port. Throws an Error.
  Port(std::string host, uint16_t number);

  std::string url() const;

  // Starts listening, and gives the sockets away. Throws an Error.
  std::vector<Socket> listen();

 private:
  std::string address() const;

  std::string host_;
  uint16_t number_;
  std::vector<Socket> sockets_;
};

}  // namespace quire::server::http
