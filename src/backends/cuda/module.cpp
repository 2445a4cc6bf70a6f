#include "backends/cuda/module.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <thread>

#include "backends/cuda/executable.h"
#include "backends/cuda/kernels/probe.h"
#include "backends/cuda/runtime.h"
#include "base/error.h"

namespace quire::cuda {
namespace {

constexpr int kPageSize = 16;

// The first visible GPU. It is every thread's current device, since none chooses another.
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
          architecture >= 90 && driver >= 12030};
}

class CudaBackend final : public Backend {
 public:
  DeviceInfo device() const override {
    return {properties_.name, properties_.totalGlobalMem, true, kPageSize};
  }

  std::unique_ptr<Executable> compile(const Program& program, const WeightSource& weights,
                                      const CompileOptions& options) override {
    return make_executable(gpu_, program, weights, options);
  }

  // The best of several reads of far more than the GPU's cache holds.
  double measure_bandwidth() override {
    constexpr size_t kMebibyte = 1 << 20;
    const size_t bytes = std::min<size_t>(8192, memory_status().free / 2 / kMebibyte) * kMebibyte;
    Arena arena;
    void* memory = arena.allocate(bytes, "measuring the bandwidth");
    const Stream stream = make_stream();
    const Queue queue{stream.get(), DType::bf16, gpu_};
    const Event start = make_event(cudaEventDefault);
    const Event end = make_event(cudaEventDefault);
    fill_with_noise(queue, memory, bytes);
    // Straight after heavy work an H100 runs this read 16% slower, which is not the memory's limit.
    std::this_thread::sleep_for(std::chrono::seconds(1));

    constexpr auto kDoing = "measuring the bandwidth";
    float best = std::numeric_limits<float>::max();
    for (int i = 0; i < 10; ++i) {
      check(cudaEventRecord(start.get(), queue.stream), kDoing);
      read_through(queue, memory, bytes);
      check(cudaEventRecord(end.get(), queue.stream), kDoing);
      check(cudaEventSynchronize(end.get()), kDoing);
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), kDoing);
      best = std::min(best, milliseconds);
    }
    return static_cast<double>(bytes) / best * 1e3;
  }

 private:
  cudaDeviceProp properties_ = find_gpu();
  Gpu gpu_ = describe(properties_);
};

}  // namespace
}  // namespace quire::cuda

quire::Backend* quire_make_cuda_backend() { return new quire::cuda::CudaBackend(); }
