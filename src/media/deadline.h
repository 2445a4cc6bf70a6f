#pragma once

#include <chrono>
#include <functional>
#include <utility>

namespace quire::media {

// When decoding is given up: after so long from now, or once nobody waits for it.
class Deadline {
 public:
  explicit Deadline(std::chrono::milliseconds time, std::function<bool()> is_cancelled = {})
      : time_(time), is_cancelled_(std::move(is_cancelled)) {}

  // Throws if there is none.
  std::chrono::milliseconds time_left() const;

 private:
  std::chrono::milliseconds time_;
  std::function<bool()> is_cancelled_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace quire::media
