#include "backends/cpu/kernels/table.h"

namespace quire::cpu {
namespace {

// The compiler turns these vectors into whatever every processor of the architecture has.
struct Portable {
  using Floats = float __attribute__((vector_size(16)));
  using Ints = int32_t __attribute__((vector_size(16)));
  using Words = uint32_t __attribute__((vector_size(16)));

  static constexpr int kTileRows = 4;
  static constexpr bool kHasDot = false;
  static constexpr int kByteZero = 128;

  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

  // As to_float(F16), in every lane.
  static Floats widen(const F16* from) {
    const Words bits{from[0].bits, from[1].bits, from[2].bits, from[3].bits};
    const Words rest = (bits & 0x7fffU) << 13;
    const auto finite = reinterpret_cast<Words>(reinterpret_cast<Floats>(rest) * 0x1p112F);
    const Words magnitude = rest >= 0x0f800000U ? rest | 0x7f800000U : finite;
    return reinterpret_cast<Floats>((bits & 0x8000U) << 16 | magnitude);
  }

  static void narrow(Floats values, F16* to) {
    for (int lane = 0; lane < 4; ++lane) to[lane] = to_f16(values[lane]);
  }

  static bool any(Ints held) { return (held[0] | held[1] | held[2] | held[3]) != 0; }

  static Ints widen_bytes(const std::byte* from) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(from);
    return Ints{bytes[0], bytes[1], bytes[2], bytes[3]};
  }

  static void narrow_bytes(Ints values, int8_t* to) {
    for (int lane = 0; lane < 4; ++lane) to[lane] = static_cast<int8_t>(values[lane]);
  }

  static Words look_up(const uint64_t (&table)[2], Words codes) {
    auto bytes = std::bit_cast<std::array<uint8_t, sizeof codes>>(codes);
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(table[byte / 8] >> byte % 8 * 8);
    return std::bit_cast<Words>(bytes);
  }

  // Two products of a code and an input fit 16 bits.
  template <int kMost, size_t kCount>
  static Ints dot_bytes(const Words (&codes)[kCount], const Words (&inputs)[kCount]) {
    using Shorts = int16_t __attribute__((vector_size(16)));
    Ints sums{};
    for (size_t i = 0; i < kCount; ++i) {
      const auto a = reinterpret_cast<Shorts>(codes[i]);
      const auto b = reinterpret_cast<Shorts>(inputs[i]);
      const auto pairs =
          reinterpret_cast<Ints>((a >> 8) * (b >> 8) + (a << 8 >> 8) * (b << 8 >> 8));
      sums += (pairs >> 16) + (pairs << 16 >> 16);
    }
    return sums;
  }
};

}  // namespace

Kernels portable_kernels(DType dtype) { return kernel::table<Portable>(dtype); }

}  // namespace quire::cpu
