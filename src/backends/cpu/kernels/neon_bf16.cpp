#if defined(__aarch64__)

#include <arm_neon.h>

#include "backends/cpu/kernels/target.h"

// The instructions need Armv8.2, and the region must not be narrower than the rest of the build.
#if defined(__clang__)
QUIRE_BEGIN_TARGET("bf16,dotprod")
#elif defined(__ARM_FEATURE_QRDMX)
QUIRE_BEGIN_TARGET("+bf16+dotprod")
#else
QUIRE_BEGIN_TARGET("arch=armv8.2-a+bf16+dotprod")
#endif

#include "backends/cpu/kernels/neon.h"
#include "backends/cpu/kernels/table.h"

namespace quire::cpu {
namespace {

struct NeonBf16 : kernel::NeonFloats<struct Local> {
  static constexpr bool kHasDot = true;

  static Floats dot(Floats sums, Words left, Words right) {
    return vbfdotq_f32(sums, vreinterpretq_bf16_u32(right), vreinterpretq_bf16_u32(left));
  }

  template <int kMost, size_t kCount>
  static Ints dot_bytes(const Words (&codes)[kCount], const Words (&inputs)[kCount]) {
    Ints sums{};
    for (size_t i = 0; i < kCount; ++i)
      sums = vdotq_s32(sums, vreinterpretq_s8_u32(codes[i]), vreinterpretq_s8_u32(inputs[i]));
    return sums;
  }

  static void narrow(Floats values, Bf16* to) {
    vst1_u16(&to->bits, vreinterpret_u16_bf16(vcvt_bf16_f32(values)));
  }
};

}  // namespace
}  // namespace quire::cpu

QUIRE_END_TARGET

quire::cpu::Kernels quire::cpu::neon_bf16_kernels(DType dtype) {
  return dtype == DType::bf16 ? kernel::table_of<NeonBf16, Bf16>(dtype) : neon_kernels(dtype);
}

#endif
