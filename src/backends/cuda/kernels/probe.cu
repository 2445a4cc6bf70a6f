#include "backends/cuda/kernels/launch.cuh"
#include "backends/cuda/kernels/probe.h"
#include "program/sampling.h"

namespace quire::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kLoads = 8;
constexpr size_t kBlockBytes = kThreads * kLoads * sizeof(ulonglong2);

__device__ size_t index_of(int load) {
  return (size_t{blockIdx.x} * kLoads + load) * kThreads + threadIdx.x;
}

__global__ void noise_kernel(ulonglong2* memory) {
  for (int i = 0; i < kLoads; ++i) {
    memory[index_of(i)] = {scramble(index_of(i)), scramble(~index_of(i))};
  }
}

__global__ void read_kernel(ulonglong2* memory) {
  unsigned long long sum = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const ulonglong2 words = memory[index_of(i)];
    sum += words.x ^ words.y;
  }
  if (sum == 0) memory->x = 0;  // Keeps the compiler from dropping the loads.
}

__global__ void stamp_kernel(uint64_t* nanoseconds) {
  release_next();
  await_previous();
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  *nanoseconds = now;
}

// Sums of two even draws, which exercise the multipliers as real values do.
template <typename T>
__global__ void values_kernel(T* values, size_t count) {
  const size_t index = size_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index >= count) return;
  const uint64_t bits = scramble(index);
  values[index] =
      static_cast<T>(0x1p-15F * (static_cast<int16_t>(bits) + static_cast<int16_t>(bits >> 16)));
}

}  // namespace

void stamp_time(const Queue& queue, uint64_t* nanoseconds) {
  launch<stamp_kernel>(queue, {dim3(1), 1}, nanoseconds);
}

void fill_with_values(const Queue& queue, void* values, size_t count) {
  with_type(queue, [&]<typename T>() {
    launch<values_kernel<T>>(queue.serial(), {dim3(ceil_div(count, kThreads)), kThreads},
                             static_cast<T*>(values), count);
  });
}

void fill_with_noise(const Queue& queue, void* memory, size_t bytes) {
  launch<noise_kernel>(queue.serial(), {dim3(bytes / kBlockBytes), kThreads},
                       static_cast<ulonglong2*>(memory));
}

// Not through `launch`, which shrinks the L1 cache and with it the loads that can be in flight.
void read_through(const Queue& queue, void* memory, size_t bytes) {
  read_kernel<<<bytes / kBlockBytes, kThreads, 0, queue.stream>>>(static_cast<ulonglong2*>(memory));
  check(cudaGetLastError(), "launching a kernel");
}

}  // namespace quire::cuda
