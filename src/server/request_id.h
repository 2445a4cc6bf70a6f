#pragma once

#include <random>
#include <string>

#include <fmt/core.h>

namespace quire::server {

inline constexpr int kMaxRequestIdBytes = 512;

// Sixteen hex digits.
inline std::string random_id() {
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device()};
    return std::mt19937_64(seed);
  }();
  return fmt::format("{:016x}", random());
}

}  // namespace quire::server
