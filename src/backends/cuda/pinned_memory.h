#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

namespace quire::cuda {

// Gigabytes of zeroed host memory that the device can reach at the same address. Pinning pages that
// are huge, and that several threads have touched, is much quicker than cudaHostAlloc.
class LargePinnedMemory {
 public:
  LargePinnedMemory() = default;
  // Throws an Error that names `flag` if the host has not that much.
  LargePinnedMemory(size_t bytes, std::string_view flag);

  std::byte* data() const { return memory_.get(); }
  size_t size() const { return size_; }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t size_ = 0;
};

}  // namespace quire::cuda
