#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/target.h"

QUIRE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")

#include "backends/cpu/kernels/table.h"

namespace quire::cpu {
namespace {

struct Avx512 {
  using Floats = float __attribute__((vector_size(64)));
  using Ints = int32_t __attribute__((vector_size(64)));
  using Words = uint32_t __attribute__((vector_size(64)));

  static constexpr int kTileRows = 12;
  static constexpr bool kHasDot = true;
  // The forms without a mask set off a false warning in GCC 12.
  static constexpr __mmask16 kAllLanes = 0xffff;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  static Floats dot(Floats sums, Words left, Words right) {
    return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(left),
                            reinterpret_cast<__m512bh>(right));
  }

  static Floats widen(const F16* from) {
    return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_loadu_epi16(from));
  }

  static void narrow(Floats values, F16* to) {
    _mm256_storeu_epi16(to, _mm512_maskz_cvtps_ph(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT));
  }

  static void narrow(Floats values, Bf16* to) {
    _mm256_storeu_epi16(to, reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(values)));
  }

  static bool any(Ints held) { return _mm512_movepi32_mask(reinterpret_cast<__m512i>(held)) != 0; }
};

}  // namespace
}  // namespace quire::cpu

QUIRE_END_TARGET

quire::cpu::Kernels quire::cpu::avx512_kernels(DType dtype) { return kernel::table<Avx512>(dtype); }

#endif
