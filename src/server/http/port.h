#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/http/descriptor.h"
#include "server/http/socket_file.h"

namespace quire::server::http {

// A TCP port, bound on each address of a host, or a Unix socket. Until it listens, connections are
// refused, so a probe cannot take a server that is loading for one that is ready.
class Port {
 public:
  struct Socket {
    Descriptor descriptor;
    int family;
  };

  // An empty host means all interfaces, and number 0 a free port. Both throw an Error.
  Port(std::string host, uint16_t number);
  explicit Port(const std::string& socket_path);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port();

  std::string url(bool secure) const;
  const std::optional<SocketFile>& file() const { return file_; }

  // Starts listening, and gives the sockets away. Throws an Error.
  std::vector<Socket> listen();

 private:
  std::string address() const;

  std::string host_;
  uint16_t number_ = 0;
  std::optional<SocketFile> file_;
  std::vector<Socket> sockets_;
};

// Readies a socket that has been accepted, and returns its client's name for the log.
std::string greet(int socket);

}  // namespace quire::server::http
