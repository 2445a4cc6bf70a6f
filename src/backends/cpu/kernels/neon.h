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
  static constexpr int kByteZero = 128;

  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  static Floats widen(const F16* from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&from->bits)));
  }

  static void narrow(Floats values, F16* to) {
    vst1_u16(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(values)));
  }

  static bool any(Ints held) { return vmaxvq_u32(reinterpret_cast<uint32x4_t>(held)) != 0; }

  static Ints widen_bytes(const std::byte* from) {
    uint32_t word = 0;
    std::memcpy(&word, from, sizeof word);
    return reinterpret_cast<Ints>(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(word)))));
  }

  static void narrow_bytes(Ints values, int8_t* to) {
    const int16x4_t shorts = vmovn_s32(values);
    const int32_t word =
        vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(shorts, shorts))), 0);
    std::memcpy(to, &word, sizeof word);
  }

  static Words look_up(const uint64_t (&table)[2], Words codes) {
    return vreinterpretq_u32_u8(
        vqtbl1q_u8(vreinterpretq_u8_u64(vld1q_u64(table)), vreinterpretq_u8_u32(codes)));
  }
};

}  // namespace quire::cpu::kernel
