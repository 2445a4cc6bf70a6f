#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include <sys/socket.h>

namespace quire::media {

// An IP address. One of version 4 is kept in its mapped form, ::ffff:a.b.c.d.
struct Address {
  std::array<uint8_t, 16> bytes{};

  // Takes every spelling that the system does, such as 0x7f.1, and IPv6 in brackets.
  static std::optional<Address> parse(std::string_view text);
  static std::optional<Address> of(const sockaddr& socket);

  // Whether it belongs to a host on the internet, and not to this machine or its networks.
  bool is_public() const;
};

}  // namespace quire::media
