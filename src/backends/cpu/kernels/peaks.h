#pragma once

// Loops that do nothing but read, or multiply, to find the processor's limits.

#include "backends/cpu/kernels/tile.h"

namespace quire::cpu::kernel {

template <typename S>
uint32_t read_through(std::span<const std::byte> memory, int streams) {
  using Words = typename S::Words;
  const size_t ahead = 8192 / streams;
  const size_t length = memory.size() / streams;
  Words seen{};
  for (size_t offset = 0; offset < length; offset += kCacheLine) {
    for (int stream = 0; stream < streams; ++stream) {
      const std::byte* line = memory.data() + stream * length + offset;
      request(line + ahead);
      for (size_t i = 0; i < kCacheLine; i += sizeof(Words)) {
        seen |= S::template load<Words>(line + i);
      }
    }
  }
  uint32_t result = 0;
  for (int lane = 0; lane < S::kLanes; ++lane) result |= seen[lane];
  return result;
}

template <typename F>
double multiply_in_place(int rounds) {
  using Floats = typename F::Floats;
  constexpr int kSums = F::kTileRows * kPanelVectors;
  // The compiler must neither know the values nor drop the results.
  volatile float opaque = 1e-3F;
  Floats sums[kSums];
  for (Floats& sum : sums) sum = F::splat(opaque);
  const Floats factor = F::splat(opaque);
  for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (int i = 0; i < kSums; ++i) {
      if constexpr (F::kUsesDot) {
        const auto pairs = reinterpret_cast<typename F::Words>(factor);
        sums[i] = F::dot(sums[i], pairs, pairs);
      } else {
        sums[i] = F::fma(factor, factor, sums[i]);
      }
    }
  }
  for (const Floats sum : sums) opaque = F::sum_of_lanes(sum);
  return 2.0 * rounds * kSums * F::kLanes * (F::kUsesDot ? 2 : 1);
}

}  // namespace quire::cpu::kernel
