#include "backends/cuda/module.h"

#include "backends/cuda/device.h"
#include "backends/cuda/executable.h"
#include "backends/cuda/peaks.h"

namespace quire::cuda {
namespace {

constexpr int kPageSize = 16;

class CudaBackend final : public Backend {
 public:
  DeviceInfo device() const override {
    return {properties_.name, properties_.totalGlobalMem, true, kPageSize, gpu_.hopper};
  }

  std::unique_ptr<Executable> compile(const Program& program, const WeightSource& weights,
                                      const CompileOptions& options) override {
    return make_executable(gpu_, program, weights, options);
  }

  double measure_bandwidth() override { return cuda::measure_bandwidth(gpu_); }

  std::optional<double> measure_arithmetic(DType dtype) override {
    return cuda::measure_arithmetic(gpu_, dtype);
  }

 private:
  cudaDeviceProp properties_ = find_gpu();
  Gpu gpu_ = describe(properties_);
};

}  // namespace
}  // namespace quire::cuda

quire::Backend* quire_make_cuda_backend() { return new quire::cuda::CudaBackend(); }
