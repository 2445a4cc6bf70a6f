#if defined(__x86_64__)

#include <immintrin.h>

#include "backends/cpu/kernels/target.h"

QUIRE_BEGIN_TARGET("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")

#include "backends/cpu/kernels/avx512.h"
#include "backends/cpu/kernels/table.h"

namespace quire::cpu {
namespace {

struct Avx512 : kernel::Avx512Floats<struct Local> {
  static constexpr bool kHasDot = false;
};

}  // namespace
}  // namespace quire::cpu

QUIRE_END_TARGET

quire::cpu::Kernels quire::cpu::avx512_kernels(DType dtype) { return kernel::table<Avx512>(dtype); }

#endif
