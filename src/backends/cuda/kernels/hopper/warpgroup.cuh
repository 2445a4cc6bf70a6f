#pragma once

// Hopper's matrix instruction, which four warps issue together and which reads shared memory.

#include <boost/preprocessor/arithmetic/add.hpp>
#include <boost/preprocessor/repetition/enum.hpp>
#include <boost/preprocessor/repetition/repeat_from_to.hpp>
#include <boost/preprocessor/stringize.hpp>

#include "backends/cuda/kernels/tensor_core.cuh"
#include "base/minifloat.h"

namespace quire::cuda {

inline constexpr int kWarpgroup = 4 * kWarp;

// Rows of 64 elements in the copy engine's 128-byte swizzle, at a multiple of 1,024 bytes.
class Operand {
 public:
  // A transposed operand is wider than 64, and has its next 64 columns `slab_bytes` further on.
  __device__ explicit Operand(uint32_t address, uint32_t slab_bytes = 16)
      : place_((address & 0x3ffff) >> 4 | slab_bytes >> 4 << 16) {}

  // The 16 columns from `element` on, or if it is transposed, the 16 rows that start there.
  __device__ uint64_t at(int element) const {
    uint64_t descriptor;
    asm("mov.b64 %0, {%1, %2};"
        : "=l"(descriptor)
        : "r"(place_ + element / kPack), "n"(kSwizzled | kEightRowsApart));
    return descriptor;
  }

 private:
  static constexpr uint32_t kSwizzled = 1 << 30;
  static constexpr uint32_t kEightRowsApart = 1024 / 16;

  uint32_t place_;
};

// `start_product` starts sums (64 x n) += a (64 x 16) * b^T, or = unless kAdds. `a` may be in
// registers, and otherwise T may be Fp8, for E4M3 and twice the columns. `start_mix` starts
// sums += a * b, with `a` in registers. A thread has n / 2 of the sums. A warp has 16 rows, and
// each four sums are of 8 columns, as in `multiply_add`. The instruction names every register,
// hence the macros.
#define QUIRE_SUM_NAME(z, i, unused) ", %" #i
#define QUIRE_SUM(z, i, unused) "+f"(sums[i])
#define QUIRE_INPUT(count, i) "%" BOOST_PP_STRINGIZE(BOOST_PP_ADD(count, i))
// clang-format off
#define QUIRE_WGMMA_OF(types, n, count, rest, ...)                                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n types " {%0"                      \
               BOOST_PP_REPEAT_FROM_TO(1, count, QUIRE_SUM_NAME, ) "}, " rest           \
               : BOOST_PP_ENUM(count, QUIRE_SUM, ) : __VA_ARGS__)
#define QUIRE_WGMMA(...)                              \
  if constexpr (std::is_same_v<T, __half>) {          \
    QUIRE_WGMMA_OF("k16.f32.f16.f16", __VA_ARGS__);   \
  } else {                                            \
    QUIRE_WGMMA_OF("k16.f32.bf16.bf16", __VA_ARGS__); \
  }
#define QUIRE_FROM_REGISTERS(count, flags)                                                      \
  "{" QUIRE_INPUT(count, 0) ", " QUIRE_INPUT(count, 1) ", " QUIRE_INPUT(count, 2) ", "          \
  QUIRE_INPUT(count, 3) "}, " QUIRE_INPUT(count, 4) flags,                                      \
  "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b)
#define QUIRE_FROM_MEMORY(count, flags)                                                         \
  QUIRE_INPUT(count, 0) ", " QUIRE_INPUT(count, 1) ", " QUIRE_INPUT(count, 2) flags,            \
  "l"(a), "l"(b), "n"(int{kAdds})
#define QUIRE_EXPANDED(macro, ...) macro(__VA_ARGS__)
#define QUIRE_START_PRODUCT(n, count)                                                           \
  template <typename T, bool kAdds = true>                                                      \
  __device__ void start_product(float (&sums)[count], uint64_t a, uint64_t b) {                 \
    if constexpr (std::is_same_v<T, Fp8>) {                                                     \
      QUIRE_EXPANDED(QUIRE_WGMMA_OF, "k32.f32.e4m3.e4m3", n, count,                             \
                     QUIRE_FROM_MEMORY(count, ", 1, 1;"));                                      \
    } else QUIRE_WGMMA(n, count, QUIRE_FROM_MEMORY(count, ", 1, 1, 0, 0;"))                     \
  }
#define QUIRE_START_MIX(n, count)                                                               \
  template <typename T>                                                                         \
  __device__ void start_mix(float (&sums)[count], const Fragments& a, uint64_t b) {             \
    QUIRE_WGMMA(n, count, QUIRE_FROM_REGISTERS(count, ", 1, 1, 1, 1;"))                         \
  }
#define QUIRE_START_HELD(n, count)                                                              \
  template <typename T>                                                                         \
  __device__ void start_product(float (&sums)[count], const Fragments& a, uint64_t b) {         \
    QUIRE_WGMMA(n, count, QUIRE_FROM_REGISTERS(count, ", 1, 1, 1, 0;"))                         \
  }
// clang-format on

QUIRE_START_PRODUCT(16, 8)
QUIRE_START_PRODUCT(32, 16)
QUIRE_START_PRODUCT(64, 32)
QUIRE_START_PRODUCT(112, 56)
QUIRE_START_PRODUCT(128, 64)
QUIRE_START_PRODUCT(160, 80)
QUIRE_START_PRODUCT(208, 104)
QUIRE_START_PRODUCT(256, 128)
QUIRE_START_HELD(16, 8)
QUIRE_START_HELD(32, 16)
QUIRE_START_HELD(64, 32)
QUIRE_START_HELD(128, 64)
QUIRE_START_MIX(64, 32)
QUIRE_START_MIX(128, 64)
QUIRE_START_MIX(256, 128)

#undef QUIRE_EXPANDED
#undef QUIRE_FROM_MEMORY
#undef QUIRE_FROM_REGISTERS
#undef QUIRE_START_HELD
#undef QUIRE_START_MIX
#undef QUIRE_START_PRODUCT
#undef QUIRE_WGMMA
#undef QUIRE_WGMMA_OF
#undef QUIRE_INPUT
#undef QUIRE_SUM
#undef QUIRE_SUM_NAME

// Keeps the compiler from moving uses of the sums past this point. A loop over a range is not
// always unrolled, and the sums would then leave their registers.
template <int kCount>
__device__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int kCount>
__device__ void pin(Fragments (&fragments)[kCount]) {
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i)
    asm volatile("" : "+r"(fragments[i / 4].at[i % 4])::"memory");
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all groups of products but the newest kPending.
template <int kPending>
__device__ void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The shuffle tells the compiler that a warp's threads agree.
__device__ inline int warpgroup_index() {
  return __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0);
}

// For a block's first two warpgroups. A barrier named by a register would claim all sixteen,
// and leave none for the kernel that starts beside this one.
__device__ inline void sync_warpgroup() {
  if (threadIdx.x < kWarpgroup) {
    asm volatile("bar.sync 1, %0;" ::"n"(kWarpgroup) : "memory");
  } else {
    asm volatile("bar.sync 2, %0;" ::"n"(kWarpgroup) : "memory");
  }
}

}  // namespace quire::cuda
