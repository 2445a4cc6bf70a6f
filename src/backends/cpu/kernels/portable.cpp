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
};

}  // namespace

Kernels portable_kernels(DType dtype) { return kernel::table<Portable>(dtype); }

}  // namespace quire::cpu
