#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include "backends/cuda/kernels/queue.h"

namespace quire::cuda {

// From sm_90 on, a kernel starts while earlier ones still run, and fetches what they do not write.
// It may start once the one before it has called `release_next`. Unless its queue is serial, it
// must call `await_previous` before it writes anything or reads an activation. At least one of its
// blocks must call it in any case: since each kernel waits for the one before it, it waits for them
// all.
__device__ inline void release_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void await_previous() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <typename T>
__device__ T* dynamic_shared() {
  extern __shared__ __align__(128) unsigned char shared[];
  return reinterpret_cast<T*>(shared);
}

// Hopper's swizzle repeats every 1,024 bytes of shared memory, so this starts at a multiple of
// that.
template <typename T>
__device__ T& aligned_shared() {
  extern __shared__ __align__(1024) unsigned char aligned_memory[];
  return *reinterpret_cast<T*>(aligned_memory);
}

struct Grid {
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes = 0;
};

// Kernels share a multiprocessor only if they split its memory alike between cache and shared.
inline void allow_all_shared_memory(const void* kernel, const Gpu& gpu) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel");
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             static_cast<int>(gpu.shared_bytes - attributes.sharedSizeBytes)),
        "configuring a kernel");
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared),
        "configuring a kernel");
}

template <auto kKernel, typename... Args>
void launch(const Queue& queue, const Grid& grid, const Args&... args) {
  [[maybe_unused]] static const bool configured =
      (allow_all_shared_memory(reinterpret_cast<const void*>(kKernel), queue.gpu), true);
  cudaLaunchAttribute overlap{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{.gridDim = grid.blocks,
                                  .blockDim = grid.threads,
                                  .dynamicSmemBytes = grid.shared_bytes,
                                  .stream = queue.stream,
                                  .attrs = &overlap,
                                  .numAttrs = queue.gpu.overlaps ? 1U : 0U};
  check(cudaLaunchKernelEx(&config, kKernel, args...), "launching a kernel");
}

// Calls `body.operator()<T>()` with the queue's element type.
template <typename Body>
void with_type(const Queue& queue, Body body) {
  if (queue.dtype == DType::bf16) {
    body.template operator()<__nv_bfloat16>();
  } else {
    body.template operator()<__half>();
  }
}

}  // namespace quire::cuda
