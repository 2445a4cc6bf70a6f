#pragma once

// Counters in global memory, by which blocks that run at the same time wait for each other.

namespace quire::cuda {

// What this thread has written or seen is visible to whoever sees the new count.
__device__ inline void raise_signal(int* signal) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(signal) : "memory");
}

__device__ inline void await_signal(const int* signal, int least = 1) {
  for (int count = 0; count < least;)
    asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(count) : "l"(signal) : "memory");
}

}  // namespace quire::cuda
