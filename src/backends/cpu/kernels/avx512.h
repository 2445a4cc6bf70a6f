#pragma once

// What the AVX-512 instruction sets share. It is included inside their regions.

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

  // The compiler would choose forms that overwrite a factor, and copy registers to make up for it.
  [[gnu::always_inline]] static Floats add_product(Floats sum, Floats left, Floats right) {
    asm("vfmadd231ps %1, %2, %0" : "+v"(sum) : "v"(left), "v"(right));
    return sum;
  }

  [[gnu::always_inline]] static Floats add_product(Floats sum, const float* left, Floats right) {
    asm("vfmadd231ps %1%{1to16%}, %2, %0" : "+v"(sum) : "m"(*left), "v"(right));
    return sum;
  }

  static Floats widen(const F16* from) {
    return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_loadu_epi16(from));
  }

  static void narrow(Floats values, F16* to) {
    _mm256_storeu_epi16(to, _mm512_maskz_cvtps_ph(kAllLanes, values, _MM_FROUND_TO_NEAREST_INT));
  }

  static Ints widen_bytes(const std::byte* from) {
    return reinterpret_cast<Ints>(_mm512_maskz_cvtepu8_epi32(kAllLanes, _mm_loadu_epi8(from)));
  }

  static void narrow_bytes(Ints values, int8_t* to) {
    _mm_storeu_epi8(to, _mm512_maskz_cvtepi32_epi8(kAllLanes, raw(values)));
  }

  static Words look_up(const uint64_t (&table)[2], Words codes) {
    return reinterpret_cast<Words>(_mm512_shuffle_epi8(
        _mm512_maskz_broadcast_i32x4(kAllLanes, _mm_loadu_epi8(table)), raw(codes)));
  }

  template <typename Vector>
  static __m512i raw(Vector vector) {
    return reinterpret_cast<__m512i>(vector);
  }

  static bool any(Ints held) { return _mm512_movepi32_mask(reinterpret_cast<__m512i>(held)) != 0; }
};

template <typename Local>
struct Avx512Vnni : Avx512Floats<Local> {
  using Base = Avx512Floats<Local>;

  static constexpr int kByteZero = 0;

  template <int kMost, size_t kCount>
  [[gnu::always_inline]] static auto dot_bytes(const typename Base::Words (&codes)[kCount],
                                               const typename Base::Words (&inputs)[kCount]) {
    __m512i sums{};
#pragma GCC unroll 8
    for (size_t i = 0; i < kCount; ++i)
      sums = _mm512_dpbusd_epi32(sums, Base::raw(codes[i]), Base::raw(inputs[i]));
    return reinterpret_cast<typename Base::Ints>(sums);
  }
};

}  // namespace quire::cpu::kernel
