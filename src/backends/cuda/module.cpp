#include "backends/cuda/module.h"

#include <fmt/core.h>

#include "backends/cuda/device.h"
#include "backends/cuda/executable.h"
#include "backends/cuda/peaks.h"
#include "backends/cuda/runtime.h"

namespace quire::cuda {
namespace {

constexpr int kPageSize = 16;

class CudaBackend final : public Backend {
 public:
  DeviceInfo device() const override {
    const size_t gibibytes = properties_.totalGlobalMem >> 30;
    // An A100 has the memory for long steps, but not the arithmetic.
    const bool large = gibibytes >= 70 && properties_.major > 8;
    return {.description = properties_.name,
            .memory_bytes = properties_.totalGlobalMem,
            .free_bytes = free_bytes_,
            .accelerator = true,
            .page_size = kPageSize,
            .can_be_invariant = gpu_.hopper,
            .step_tokens = large ? (gibibytes >= 160 ? 16384 : 8192) : 2048,
            .step_rows = large ? 1024 : 256,
            .doubling_tokens = large ? 300 : 150,
            .kind = fmt::format("{} {}", std::string_view(properties_.name), gpu_.multiprocessors),
            .bus_address = fmt::format("{:04x}:{:02x}:{:02x}.0", properties_.pciDomainID,
                                       properties_.pciBusID, properties_.pciDeviceID)};
  }

  std::unique_ptr<Executable> compile(const Program& program, const WeightSource& weights,
                                      const CompileOptions& options) override {
    return make_executable(gpu_, program, weights, options, peers_);
  }

  void join(const Placement& placement, Rendezvous& rendezvous) override {
    peers_ = join_peers(placement, rendezvous);
  }

  double measure_bandwidth() override { return cuda::measure_bandwidth(gpu_); }

  std::optional<double> measure_arithmetic(DType dtype) override {
    return cuda::measure_arithmetic(gpu_, dtype);
  }

 private:
  cudaDeviceProp properties_ = find_gpu();
  Gpu gpu_ = describe(properties_);
  size_t free_bytes_ = memory_status().free;
  Peers peers_;
};

}  // namespace
}  // namespace quire::cuda

quire::Backend* quire_make_cuda_backend() { return new quire::cuda::CudaBackend(); }
