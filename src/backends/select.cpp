#include "backends/select.h"

#include <filesystem>

#include "backends/cuda/module.h"
#include "base/error.h"
#include "base/log.h"
#include "base/module.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

Error explain_load(std::string_view fault) {
  constexpr std::string_view kLibrary = "libcublasLt.so.";
  if (!fault.starts_with(kLibrary)) return Error("cannot load the CUDA back end: {}", fault);
  const std::string_view version = fault.substr(kLibrary.size(), 2);
  return Error(
      "the CUDA back end needs cuBLAS {0}, which is missing. Install it with: pip install "
      "'nvidia-cublas{1}=={0}.*' (if Quire came from pip), or apt-get install libcublas-{0}-{2} "
      "(from "
      "NVIDIA's repository)",
      version, version == "12" ? "-cu12" : "", version == "12" ? 9 : 0);
}

std::unique_ptr<Backend> load_cuda() {
  const auto module = find_installed("libquire_cuda.so", "lib");
  if (!module) throw Error("this build has no CUDA back end (./run build --cuda adds it)");
  const auto [symbol, fault] = load_symbol(*module, "quire_make_cuda_backend");
  if (symbol == nullptr) throw explain_load(fault);
  return std::unique_ptr<Backend>(reinterpret_cast<decltype(&quire_make_cuda_backend)>(symbol)());
}

}  // namespace

bool has_nvidia_gpu() { return fs::exists("/dev/nvidiactl") || fs::exists("/dev/dxg"); }

std::unique_ptr<Backend> select_backend(Device device, const cpu::Options& cpu_options) {
  if (device == Device::cuda) return load_cuda();
  if (device == Device::automatic && has_nvidia_gpu()) {
    try {
      return load_cuda();
    } catch (const Error& fault) {
      log::warning("Running on the CPU, although this machine seems to have a GPU: {}",
                   fault.what());
    }
  }
  return cpu::make_backend(cpu_options);
}

}  // namespace quire
