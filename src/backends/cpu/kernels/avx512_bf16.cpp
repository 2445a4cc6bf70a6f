#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/target.h"

QUIRE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16")

#include "backends/cpu/kernels/avx512.h"
#include "backends/cpu/kernels/table.h"

namespace quire::cpu {
namespace {

struct Avx512Bf16 : kernel::Avx512Vnni<struct Local> {
  static constexpr bool kHasDot = true;

  static Floats dot(Floats sums, Words left, Words right) {
    return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(left),
                            reinterpret_cast<__m512bh>(right));
  }

  static void narrow(Floats values, Bf16* to) {
    _mm256_storeu_epi16(to, reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(values)));
  }
};

}  // namespace
}  // namespace quire::cpu

QUIRE_END_TARGET

quire::cpu::Kernels quire::cpu::avx512_bf16_kernels(DType dtype) {
  return dtype == DType::bf16 ? kernel::table_of<Avx512Bf16, Bf16>(dtype)
                              : avx512_vnni_kernels(dtype);
}

#endif
