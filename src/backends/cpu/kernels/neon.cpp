#if defined(__aarch64__)

#include "backends/cpu/kernels/neon.h"

#include "backends/cpu/kernels/table.h"

namespace quire::cpu {
namespace {

struct Neon : kernel::NeonFloats<struct Local> {
  static constexpr bool kHasDot = false;
};

}  // namespace

Kernels neon_kernels(DType dtype) { return kernel::table<Neon>(dtype); }

}  // namespace quire::cpu

#endif
