#if defined(__aarch64__)

#include "backends/cpu/kernels/neon.h"

#include "backends/cpu/kernels/table.h"

namespace quire::cpu {
namespace {

struct Neon : kernel::NeonFloats<struct Local> {
  static constexpr bool kHasDot = false;

  template <int kMost, size_t kCount>
  static Ints dot_bytes(const Words (&codes)[kCount], const Words (&inputs)[kCount]) {
    Ints sums{};
    for (size_t i = 0; i < kCount; ++i) {
      const int8x16_t a = vreinterpretq_s8_u32(codes[i]);
      const int8x16_t b = vreinterpretq_s8_u32(inputs[i]);
      sums = vpadalq_s16(sums,
                         vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
    }
    return sums;
  }
};

}  // namespace

Kernels neon_kernels(DType dtype) { return kernel::table<Neon>(dtype); }

}  // namespace quire::cpu

#endif
