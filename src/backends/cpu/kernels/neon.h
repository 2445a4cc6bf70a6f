#pragma once

// What the two Arm instruction sets share.

#include <arm_neon.h>

#include "backends/cpu/kernels/kernels.h"

namespace quire::cpu::kernel {

// `Local` is a type in an unnamed namespace, which keeps each copy from the linker.
template <typename Local>
struct NeonFloats {
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));

  static constexpr int kTileRows = 12;

  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  static Floats widen(const F16* from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits)));
  }

  static void narrow(Floats values, F16* to) {
    vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(values)));
  }

  static bool any(Ints held) { return vmaxvq_u32(reinterpret_cast<uint32x4_t>(held)) != 0; }
};

}  // namespace quire::cpu::kernel
