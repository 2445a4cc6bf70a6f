#pragma once

// Hopper's copy engine, and the barriers that it reports to. Shared memory goes by address here:
// one thread issues all copies, so each instruction that it saves shortens a step.

#include <cuda.h>

#include "backends/cuda/kernels/tensor_core.cuh"

namespace quire::cuda {

// A phase ends when all have arrived, and all the bytes that they announced have landed.
struct Barrier {
  static constexpr int kBytes = 8;

  uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }

  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  // For the end of the phase of this parity. The first is 0.
  __device__ void await(uint32_t parity) const {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Orders this thread's stores to shared memory before what the copy engine or wgmma does there.
__device__ inline void publish_stores() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// True in one lane. Unlike a test of the lane's number, this lets the compiler use scalar code.
__device__ inline bool is_elected() {
  uint32_t elected = 0;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; @one mov.u32 %0, 1; }"
               : "+r"(elected));
  return elected != 0;
}

// What is read once should not push activations out of L2.
__device__ inline uint64_t cache_policy(bool read_once) {
  uint64_t policy;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  return policy;
}

// The corner of a box in a tensor with three axes. What lies outside the tensor arrives as zeros.
struct Box {
  const CUtensorMap* tensor;
  int column;
  int row;
  int layer = 0;

  __device__ void copy(uint32_t to, Barrier landed, uint64_t policy) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(tensor), "r"(column), "r"(row), "r"(layer), "r"(landed.address), "l"(policy)
        : "memory");
  }

  __device__ void copy(uint32_t to, Barrier landed) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
        "l"(tensor), "r"(column), "r"(row), "r"(layer), "r"(landed.address)
        : "memory");
  }
};

// Bytes that lie together, in a multiple of 16.
__device__ inline void copy_bulk(uint32_t to, const void* from, int bytes, Barrier landed,
                                 uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1], %2, [%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(landed.address), "l"(policy)
      : "memory");
}

__device__ inline void warm(const CUtensorMap& tensor) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&tensor));
}

}  // namespace quire::cuda
