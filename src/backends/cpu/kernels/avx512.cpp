#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/target.h"

QUIRE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")

#include "backends/cpu/kernels/avx512.h"
#include "backends/cpu/kernels/paired_bytes.h"
#include "backends/cpu/kernels/table.h"

namespace quire::cpu {
namespace {

struct Avx512 : kernel::Avx512Floats<struct Local> {
  using Shorts = int16_t __attribute__((vector_size(64)));

  static constexpr bool kHasDot = false;
  static constexpr int kByteZero = 0;

  static Shorts multiply_pairs(Words a, Words b) {
    return reinterpret_cast<Shorts>(_mm512_maddubs_epi16(raw(a), raw(b)));
  }
  static Ints add_pairs(Shorts a, int16_t factor) {
    return reinterpret_cast<Ints>(_mm512_madd_epi16(raw(a), _mm512_set1_epi16(factor)));
  }

  template <int kMost, size_t kCount>
  [[gnu::always_inline]] static Ints dot_bytes(const Words (&codes)[kCount],
                                               const Words (&inputs)[kCount]) {
    return kernel::dot_in_pairs<Avx512, kMost>(codes, inputs);
  }
};

}  // namespace
}  // namespace quire::cpu

QUIRE_END_TARGET

quire::cpu::Kernels quire::cpu::avx512_kernels(DType dtype) { return kernel::table<Avx512>(dtype); }

#endif
