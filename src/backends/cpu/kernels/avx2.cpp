#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/target.h"

QUIRE_BEGIN_TARGET("avx2,fma,f16c")

#include "backends/cpu/kernels/table.h"

namespace quire::cpu {
namespace {

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));
  using Words = uint32_t __attribute__((vector_size(32)));

  static constexpr int kTileRows = 6;
  static constexpr bool kHasDot = false;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  static Floats widen(const F16* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }

  static void narrow(Floats values, F16* to) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  static bool any(Ints held) { return _mm256_movemask_ps(reinterpret_cast<__m256>(held)) != 0; }
};

}  // namespace
}  // namespace quire::cpu

QUIRE_END_TARGET

quire::cpu::Kernels quire::cpu::avx2_kernels(DType dtype) { return kernel::table<Avx2>(dtype); }

#endif
