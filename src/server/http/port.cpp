#include "server/http/port.h"

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <set>
#include <utility>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "base/error.h"

namespace quire::server::http {
namespace {

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const std::string& host) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int fault = getaddrinfo(host.empty() ? nullptr : host.c_str(), "0", &hints, &found)) {
    throw Error("cannot find the host {}: {}", host, gai_strerror(fault));
  }
  return {found, freeaddrinfo};
}

in_port_t& port_of(addrinfo& address) {
  return address.ai_family == AF_INET6 ? reinterpret_cast<sockaddr_in6*>(address.ai_addr)->sin6_port
                                       : reinterpret_cast<sockaddr_in*>(address.ai_addr)->sin_port;
}

void set_option(int socket, int level, int name, int value) {
  setsockopt(socket, level, name, &value, sizeof value);
}

// Sockets that do not listen can share an address if they allow reuse, so that is allowed only to
// get past the closed connections of an earlier server. Linux then remembers the port as shared
// until a socket listens on it, for however short a time.
bool bind_alone(const Descriptor& socket, const addrinfo& address) {
  const auto try_bind = [&] {
    return bind(socket.get(), address.ai_addr, address.ai_addrlen) == 0;
  };
  if (try_bind()) return true;
  if (errno != EADDRINUSE) return false;
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (!try_bind() || listen(socket.get(), 0) != 0) return false;
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 0);
  shutdown(socket.get(), SHUT_RD);
  return true;
}

}  // namespace

Port::Port(std::string host, uint16_t number) : host_(std::move(host)), number_(number) {
  const Addresses addresses = resolve(host_);
  std::set<std::string> seen;  // A hosts file may list an address twice.
  int fault = 0;
  for (addrinfo* entry = addresses.get(); entry != nullptr; entry = entry->ai_next) {
    if (!seen.emplace(reinterpret_cast<char*>(entry->ai_addr), entry->ai_addrlen).second) continue;
    Descriptor socket(::socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (socket.get() < 0) {
      fault = errno;
      continue;
    }
    const bool ipv6 = entry->ai_family == AF_INET6;
    // With no host, IPv4 has a socket of its own. The host "::" serves both kinds with one.
    if (ipv6) set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, host_.empty() ? 1 : 0);
    port_of(*entry) = htons(number_);
    if (!bind_alone(socket, *entry)) {
      fault = errno;
      if (fault == EADDRNOTAVAIL) continue;  // Such as ::1 on a machine without IPv6.
      sockets_.clear();
      break;
    }
    getsockname(socket.get(), entry->ai_addr, &entry->ai_addrlen);
    number_ = ntohs(port_of(*entry));
    sockets_.push_back({std::move(socket), entry->ai_family});
  }
  if (sockets_.empty()) throw Error("cannot listen on {}: {}", address(), std::strerror(fault));
}

Port::Port(const std::string& socket_path) {
  sockets_.push_back({Descriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)), AF_UNIX});
  file_.emplace(sockets_.front().descriptor, socket_path);
}

Port::~Port() {
  if (file_) file_->remove();
}

std::string Port::url(bool secure) const {
  return fmt::format("{}{}://{}", secure ? "https" : "http", file_ ? "+unix" : "", address());
}

std::vector<Port::Socket> Port::listen() {
  for (const Socket& socket : sockets_) {
    set_option(socket.descriptor.get(), SOL_SOCKET, SO_REUSEADDR, 1);  // For the next server.
    if (::listen(socket.descriptor.get(), SOMAXCONN) != 0) {
      throw Error("cannot listen on {}: {}", address(), std::strerror(errno));
    }
  }
  return std::move(sockets_);
}

std::string Port::address() const {
  if (file_) return file_->path();
  if (host_.find(':') != std::string::npos) return fmt::format("[{}]:{}", host_, number_);
  return fmt::format("{}:{}", host_.empty() ? "0.0.0.0" : host_, number_);
}

std::string greet(int socket) {
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  auto* address = reinterpret_cast<sockaddr*>(&peer);
  if (getpeername(socket, address, &size) != 0 || peer.ss_family == AF_UNIX) return "-";
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return fmt::format("{}:{}", host.data(), port.data());
}

}  // namespace quire::server::http
