#pragma once

// `dot_bytes` for x86 without VNNI, which multiplies bytes only in pairs, into 16 bits. It is
// included inside a region. `Isa` provides Shorts, and:
//   multiply_pairs(a, b)  for bytes, of which those of `a` have no sign
//   add_pairs(Shorts, factor)  times the factor, as Ints

#include "backends/cpu/kernels/kernels.h"

namespace quire::cpu::kernel {

template <typename Isa, int kMost, typename Words, size_t kCount>
[[gnu::always_inline]] inline auto dot_in_pairs(const Words (&codes)[kCount],
                                                const Words (&inputs)[kCount]) {
  if constexpr (kMost > 127) {
    // A single pair could overflow. The halves of a byte need no widening until the end.
    static_assert(kCount <= 8);
    typename Isa::Shorts low{};
    typename Isa::Shorts high{};
#pragma GCC unroll 8
    for (size_t i = 0; i < kCount; ++i) {
      low += Isa::multiply_pairs(codes[i] & 0x0f0f0f0fU, inputs[i]);
      high += Isa::multiply_pairs(codes[i] >> 4 & 0x0f0f0f0fU, inputs[i]);
    }
    return Isa::add_pairs(low, 1) + Isa::add_pairs(high, 16);
  } else {
    // As many as cannot overflow.
    constexpr size_t kRun = std::min<size_t>(std::bit_floor(32767U / (2 * 127 * kMost)), kCount);
    typename Isa::Ints sums{};
#pragma GCC unroll 8
    for (size_t first = 0; first < kCount; first += kRun) {
      typename Isa::Shorts run{};
#pragma GCC unroll 8
      for (size_t i = first; i < first + kRun; ++i) run += Isa::multiply_pairs(codes[i], inputs[i]);
      sums += Isa::add_pairs(run, 1);
    }
    return sums;
  }
}

}  // namespace quire::cpu::kernel
