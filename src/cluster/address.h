#pragma once

#include <cstdint>
#include <string>

#include <sys/socket.h>

namespace quire::cluster {

// An IP address and a port.
struct Address {
  sockaddr_storage storage{};
  socklen_t size = 0;

  // The first that a name has, in IPv4 if there is one. Throws an Error.
  static Address resolve(const std::string& host, uint16_t port);

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  std::string host() const;
  uint16_t port() const;
  std::string text() const;
};

}  // namespace quire::cluster
