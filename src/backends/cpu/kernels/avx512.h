#pragma once

// What the two AVX-512 instruction sets share. It is included inside their regions.

#include "backends/cpu/kernels/kernels.h"

namespace quire::cpu::kernel {

// `Local` is a type in an unnamed namespace, which keeps each copy from the linker.
template <typename Local>
struct Avx512Floats {
  using Floats = float __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));

  static constexpr int kTileRows = 12;
  // The forms without a mask set off a false warning in GCC 12.
  static constexpr __mmask16 kAllLanes = 0xffff;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  static Floats widen(const F16* from) {
    return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_loadu_epi16(from));
  }

  static void narrow(Floats values, F16* to) {
    _mm256_storeu_epi16(to, _mm512_maskz_cvtps_ph(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT));
  }

  static bool any(Ints held) { return _mm512_movepi32_mask(reinterpret_cast<__m512i>(held)) != 0; }
};

}  // namespace quire::cpu::kernel
