#pragma once

// The way from global memory through shared memory to the tensor cores, on sm_80 and later.

#include "backends/cuda/kernels/numeric.cuh"

namespace quire::cuda {

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// How much L2 fetches from memory for a pack that it lacks.
enum class Fetch { least, ahead };

// Starts to copy one pack to shared memory. If it is not `present`, zeros arrive instead. It takes
// no cache policy, as several versions of ptxas turn that into an illegal instruction.
template <Fetch kFetch = Fetch::least>
__device__ void copy_async(void* to, const void* from, bool present = true) {
  if constexpr (kFetch == Fetch::ahead) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(present ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(present ? 16 : 0)
                 : "memory");
  }
}

// Closes a group of this thread's copies.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all groups but the newest kPending.
template <int kPending = 0>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four 8 x 8 matrices, spread over a warp. Lane l holds two neighbours of row l / 4 of each.
struct Fragments {
  uint32_t at[4];
};

// Lane l points at row l % 8 of matrix l / 8.
__device__ inline Fragments load_fragments(const void* row) {
  Fragments f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
               : "r"(shared_address(row))
               : "memory");
  return f;
}

__device__ inline Fragments load_transposed_fragments(const void* row) {
  Fragments f;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
               : "r"(shared_address(row))
               : "memory");
  return f;
}

// sums (16 x 8) += a (16 x 16) * b^T, where b (8 x 16) is matrices 2 * half and 2 * half + 1.
// Lane l holds columns 2 * (l % 4) and the next: sums[0..1] of row l / 4, sums[2..3] of 8 rows on.
template <typename T>
__device__ void multiply_add(float* sums, const Fragments& a, const Fragments& b, int half) {
  if constexpr (std::is_same_v<T, __half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[2 * half]),
          "r"(b.at[2 * half + 1]));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[2 * half]),
          "r"(b.at[2 * half + 1]));
  }
}

// sums (16 x 16) += a * b^T, for both halves of b.
template <typename T>
__device__ void multiply_both(float* sums, const Fragments& a, const Fragments& b) {
  multiply_add<T>(sums, a, b, 0);
  multiply_add<T>(sums + 4, a, b, 1);
}

}  // namespace quire::cuda
