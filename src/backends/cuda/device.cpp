#include "backends/cuda/device.h"

#include "backends/cuda/kernels/architecture.h"
#include "base/error.h"

namespace quire::cuda {

cudaDeviceProp find_gpu() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) {
    throw Error("there is no NVIDIA driver");
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    throw Error("the NVIDIA driver supports CUDA {}.{}, and this build needs CUDA {}",
                driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  check(status, "looking for a GPU");
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, 0), "looking for a GPU");
  if (properties.major < 8) {
    throw Error("{} has compute capability {}.{}, and Quire needs 8.0 or later",
                std::string_view(properties.name), properties.major, properties.minor);
  }
  check(cudaSetDevice(0), "opening the GPU");
  return properties;
}

Gpu describe(const cudaDeviceProp& properties) {
  const int architecture = kernel_architecture();
  if (architecture == 0) {
    throw Error("this build has no kernels for {}: build with -DCMAKE_CUDA_ARCHITECTURES={}{}",
                std::string_view(properties.name), properties.major, properties.minor);
  }
  // Kernels that were compiled for an older GPU do not wait for each other, whatever they run on.
  // Graphs can hold overlapped launches from CUDA 12.3 on.
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "opening the GPU");
  return {properties.multiProcessorCount, properties.sharedMemPerBlockOptin,
          architecture >= 90 && driver >= 12030, properties.major == 9};
}

}  // namespace quire::cuda
