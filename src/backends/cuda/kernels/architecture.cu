#include "backends/cuda/kernels/architecture.h"
#include "backends/cuda/kernels/queue.h"

namespace quire::cuda {
namespace {

__global__ void empty_kernel() {}

}  // namespace

int kernel_architecture() {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, empty_kernel);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction)
    return 0;
  check(status, "loading a kernel");
  return attributes.ptxVersion;
}

}  // namespace quire::cuda
