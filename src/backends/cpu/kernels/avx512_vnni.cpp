#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/target.h"

QUIRE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")

#include "backends/cpu/kernels/avx512.h"
#include "backends/cpu/kernels/integer_linear.h"

namespace quire::cpu {
namespace {

using Vnni = kernel::Avx512Vnni<struct Local>;

}  // namespace
}  // namespace quire::cpu

QUIRE_END_TARGET

quire::cpu::Kernels quire::cpu::avx512_vnni_kernels(DType dtype) {
  Kernels kernels = avx512_kernels(dtype);
  kernels.rounded = kernel::integer_multiplier<kernel::Simd<Vnni>>();
  return kernels;
}

#endif
