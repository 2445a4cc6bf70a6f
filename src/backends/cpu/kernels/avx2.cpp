#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/target.h"

QUIRE_BEGIN_TARGET("avx2,fma,f16c")

#include "backends/cpu/kernels/paired_bytes.h"
#include "backends/cpu/kernels/table.h"

namespace quire::cpu {
namespace {

struct Avx2 {
  using Floats = float __attribute__((vector_size(32)));
  using Ints = int32_t __attribute__((vector_size(32)));
  using Words = uint32_t __attribute__((vector_size(32)));
  using Shorts = int16_t __attribute__((vector_size(32)));

  static constexpr int kByteZero = 0;
  static constexpr int kTileRows = 6;
  static constexpr bool kHasDot = false;

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  // Left to itself, GCC moves the sums of a full tile from register to register, and spills some.
  static void add_in_place(Floats& sum, Floats a, Floats b) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
  }

  static Floats widen(const F16* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }

  static void narrow(Floats values, F16* to) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }

  static bool any(Ints held) { return _mm256_movemask_ps(reinterpret_cast<__m256>(held)) != 0; }

  static Ints widen_bytes(const std::byte* from) {
    return reinterpret_cast<Ints>(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
  }

  static void narrow_bytes(Ints values, int8_t* to) {
    const __m256i gathered = _mm256_shuffle_epi8(raw(values), _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si64(to, _mm_unpacklo_epi32(_mm256_castsi256_si128(gathered),
                                           _mm256_extracti128_si256(gathered, 1)));
  }

  static Words look_up(const uint64_t (&table)[2], Words codes) {
    const __m128i half = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
    return reinterpret_cast<Words>(
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(half), raw(codes)));
  }

  static Shorts multiply_pairs(Words a, Words b) {
    return reinterpret_cast<Shorts>(_mm256_maddubs_epi16(raw(a), raw(b)));
  }
  static Ints add_pairs(Shorts a, int16_t factor) {
    return reinterpret_cast<Ints>(_mm256_madd_epi16(raw(a), _mm256_set1_epi16(factor)));
  }

  template <int kMost, size_t kCount>
  [[gnu::always_inline]] static Ints dot_bytes(const Words (&codes)[kCount],
                                               const Words (&inputs)[kCount]) {
    return kernel::dot_in_pairs<Avx2, kMost>(codes, inputs);
  }

  template <typename Vector>
  static __m256i raw(Vector vector) {
    return reinterpret_cast<__m256i>(vector);
  }
};

}  // namespace
}  // namespace quire::cpu

QUIRE_END_TARGET

quire::cpu::Kernels quire::cpu::avx2_kernels(DType dtype) { return kernel::table<Avx2>(dtype); }

#endif
