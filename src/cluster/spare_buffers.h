#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "cluster/bytes.h"

namespace quire::cluster {

// Large buffers, kept for their next use. To fault new ones in takes as long as to send them. Any
// thread may use it.
class SpareBuffers {
 public:
  // It may hold anything.
  Bytes take(size_t size) {
    Bytes buffer;
    if (const std::scoped_lock lock(mutex_); size >= kLeastBytes && !spare_.empty()) {
      buffer = std::move(spare_.back());
      spare_.pop_back();
    }
    buffer.resize(size);
    return buffer;
  }

  void give(Bytes buffer) {
    const std::scoped_lock lock(mutex_);
    if (buffer.size() >= kLeastBytes && spare_.size() < kMostKept)
      spare_.push_back(std::move(buffer));
  }

 private:
  static constexpr size_t kLeastBytes = 1 << 20;
  static constexpr size_t kMostKept = 16;

  std::mutex mutex_;
  std::vector<Bytes> spare_;
};

}  // namespace quire::cluster
