#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "base/error.h"

namespace quire::engine {

// Counts the batches of copies that a device has made. It tells of them on threads of its own.
class CopyTracker {
 public:
  void note(std::optional<std::string> fault) {
    {
      const std::scoped_lock lock(mutex_);
      ++made_;
      if (!fault_) fault_ = std::move(fault);
    }
    changed_.notify_all();
  }

  // Returns how many are made, once that is at least `least`. Throws an Error if any has failed.
  uint64_t await(uint64_t least) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return made_ >= least || fault_; });
    if (fault_) throw Error("{}", *fault_);
    return made_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t made_ = 0;
  std::optional<std::string> fault_;
};

}  // namespace quire::engine
