#pragma once

// A cache in fp8. Its strips have their elements in the usual order, a byte each, and are widened
// before a kernel reads them.

#include <array>
#include <span>
#include <vector>

#include "backends/cpu/cache.h"

namespace quire::cpu {

using Strips = std::array<const std::byte*, kBlock / kStrip>;

// As Kernels::store_in_strip.
void store_narrow(const CacheQuantization& quantization, DType dtype, std::span<const float> key,
                  std::span<const float> value, int slot, std::byte* strip);

class WidenedStrips {
 public:
  // The result lasts until the next call, and lacks the cache's scales.
  Strips widen(const Kernels& kernels, const CacheSpec& spec, const Strips& narrow);

 private:
  struct alignas(kCacheLine) Line {
    std::byte bytes[kCacheLine];
  };

  std::vector<Line> memory_;
};

}  // namespace quire::cpu
