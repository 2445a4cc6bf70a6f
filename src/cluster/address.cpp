#include "cluster/address.h"

#include <array>
#include <cstring>
#include <memory>

#include <netdb.h>
#include <netinet/in.h>

#include "base/error.h"

namespace quire::cluster {

Address Address::resolve(const std::string& host, uint16_t port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int fault = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found))
    throw Error("cannot find the host {:.200}: {}", host, gai_strerror(fault));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> all(found, freeaddrinfo);
  while (found != nullptr && found->ai_family != AF_INET) found = found->ai_next;
  if (found == nullptr) found = all.get();
  Address address{.size = found->ai_addrlen};
  std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
  return address;
}

std::string Address::host() const {
  std::array<char, NI_MAXHOST> name{};
  getnameinfo(get(), size, name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
  return name.data();
}

// It lies at the same place in both families.
uint16_t Address::port() const {
  return ntohs(reinterpret_cast<const sockaddr_in&>(storage).sin_port);
}

std::string Address::text() const {
  return fmt::format("{}:{}", storage.ss_family == AF_INET6 ? '[' + host() + ']' : host(), port());
}

}  // namespace quire::cluster
