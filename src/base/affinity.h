#pragma once

// Where the calling thread may run. Threads that it starts inherit that.

#include <optional>
#include <span>
#include <vector>

namespace quire {

inline constexpr int kMaxProcessors = 8192;  // Linux's own limit.

std::vector<int> allowed_processors();

// Returns whether the system allowed any of them.
bool confine_to(std::span<const int> processors);

// Keeps the thread on one processor, if any is given, for as long as it lives.
class Pin {
 public:
  explicit Pin(std::optional<int> processor);
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin();

 private:
  std::vector<int> before_;
};

}  // namespace quire
