#include "media/urls/address.h"

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <string>

#include <arpa/inet.h>
#include <netinet/in.h>

namespace quire::media {
namespace {

struct Block {
  std::array<uint8_t, 16> start;
  int bits;

  bool holds(const uint8_t* address) const {
    for (int i = 0; i < bits; ++i) {
      if (((address[i / 8] ^ start[i / 8]) & (0x80 >> i % 8)) != 0) return false;
    }
    return true;
  }
};

constexpr auto kSpecialV4 = std::to_array<Block>({
    {{0}, 8},                  // This network.
    {{10}, 8},                 // Private.
    {{100, 64}, 10},           // Carriers' NAT.
    {{127}, 8},                // Loopback.
    {{168, 63, 129, 16}, 32},  // Azure's host agent.
    {{169, 254}, 16},          // Link-local, with the clouds' metadata.
    {{172, 16}, 12},           // Private.
    {{192, 0, 0}, 24},         // Protocols.
    {{192, 0, 2}, 24},         // Documentation.
    {{192, 88, 99}, 24},       // Relays of 6to4.
    {{192, 168}, 16},          // Private.
    {{198, 18}, 15},           // Benchmarks.
    {{198, 51, 100}, 24},      // Documentation.
    {{203, 0, 113}, 24},       // Documentation.
    {{224}, 3},                // Multicast, reserved and broadcast.
});

constexpr Block kGlobalV6{{0x20}, 3};
constexpr auto kSpecialV6 = std::to_array<Block>({
    {{0x20, 0x01}, 23},              // Protocols, with Teredo.
    {{0x20, 0x01, 0x0d, 0xb8}, 32},  // Documentation.
    {{0x3f, 0xff}, 20},              // Documentation.
});

// An address of version 4 follows each of these.
constexpr Block kMapped{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 96};
constexpr Block kNat64{{0, 0x64, 0xff, 0x9b}, 96};
constexpr Block k6to4{{0x20, 0x02}, 16};

bool is_in(const auto& blocks, const uint8_t* address) {
  return std::ranges::any_of(blocks, [&](const Block& block) { return block.holds(address); });
}

Address mapped(in_addr v4) {
  Address address{kMapped.start};
  std::memcpy(&address.bytes[12], &v4, sizeof v4);
  return address;
}

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  const std::string terminated(text);
  if (in_addr v4{}; inet_aton(terminated.c_str(), &v4) != 0) return mapped(v4);
  if (Address v6; inet_pton(AF_INET6, terminated.c_str(), v6.bytes.data()) == 1) return v6;
  return std::nullopt;
}

std::optional<Address> Address::of(const sockaddr& socket) {
  if (socket.sa_family == AF_INET)
    return mapped(reinterpret_cast<const sockaddr_in&>(socket).sin_addr);
  if (socket.sa_family != AF_INET6) return std::nullopt;
  return Address{std::to_array(reinterpret_cast<const sockaddr_in6&>(socket).sin6_addr.s6_addr)};
}

bool Address::is_public() const {
  for (const Block& carrier : {kMapped, kNat64, k6to4}) {
    if (carrier.holds(bytes.data())) return !is_in(kSpecialV4, &bytes[carrier.bits / 8]);
  }
  return kGlobalV6.holds(bytes.data()) && !is_in(kSpecialV6, bytes.data());
}

}  // namespace quire::media
