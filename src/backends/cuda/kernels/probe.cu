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

}  // namespace

int kernel_architecture() {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, read_kernel);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction)
    return 0;
  check(status, "loading a kernel");
  return attributes.ptxVersion;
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
