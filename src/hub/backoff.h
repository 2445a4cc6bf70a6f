#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "hub/http.h"

namespace quire::hub {

// Spaces out the attempts at something that keeps failing.
class Backoff {
 public:
  explicit Backoff(int attempts) : attempts_(attempts) {}

  // How long to wait after `fault`, or nothing if that was the last attempt.
  std::optional<std::chrono::milliseconds> after(const http::TransientError& fault) {
    using namespace std::chrono_literals;
    if (++failures_ >= attempts_) return std::nullopt;
    if (fault.retry_after) return std::min(*fault.retry_after, 60s);
    return 250ms * (1 << std::min(failures_ - 1, 5));
  }

  void reset() { failures_ = 0; }

 private:
  int attempts_;
  int failures_ = 0;
};

}  // namespace quire::hub
