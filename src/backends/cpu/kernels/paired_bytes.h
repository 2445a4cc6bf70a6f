#pragma once

// `dot_bytes` for x86 without VNNI, which multiplies bytes only in pairs, into 16 bits. It is
// included inside a region. `Isa` provides Shorts, and:
//   multiply_pairs(a, b)  for bytes, of which those of `a` have no sign
//   add_pairs(Shorts)     as Ints
//   sizes(a)              of signed bytes
//   with_signs(a, b)      the bytes of `a`, negated where those of `b` are negative

#include "backends/cpu/kernels/kernels.h"

namespace quire::cpu::kernel {

template <typename Isa, int kMost, typename Words, size_t kCount>
[[gnu::always_inline]] inline auto dot_in_pairs(const Words (&codes)[kCount],
                                                const Words (&inputs)[kCount]) {
  // As many as cannot overflow.
  constexpr size_t kRun = std::clamp<size_t>(std::bit_floor(32767U / (2 * 127 * kMost)), 1, kCount);
  typename Isa::Ints sums{};
#pragma GCC unroll 8
  for (size_t first = 0; first < kCount; first += kRun) {
    typename Isa::Shorts run{};
#pragma GCC unroll 8
    for (size_t i = first; i < first + kRun; ++i) {
      run += kMost > 127
                 ? Isa::multiply_pairs(Isa::sizes(codes[i]), Isa::with_signs(inputs[i], codes[i]))
                 : Isa::multiply_pairs(codes[i], inputs[i]);
    }
    sums += Isa::add_pairs(run);
  }
  return sums;
}

}  // namespace quire::cpu::kernel
