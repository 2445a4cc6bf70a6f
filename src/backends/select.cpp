#include "backends/select.h"

#include <filesystem>

#include <dlfcn.h>

#include "backends/cuda/module.h"
#include "base/error.h"
#include "base/log.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

// Beside the program in a build folder, and in ../lib once installed. Tests live one level down.
fs::path find_cuda_module() {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  for (const fs::path& place : {folder, folder.parent_path() / "lib", folder.parent_path()}) {
    if (fs::path module = place / "libquire_cuda.so"; fs::exists(module)) return module;
  }
  throw Error("this build has no CUDA back end (./run build --cuda adds it)");
}

std::unique_ptr<Backend> load_cuda() {
  // Never closed: the back end's code must stay for as long as anything that it made.
  void* module = dlopen(find_cuda_module().c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = module == nullptr ? nullptr : dlsym(module, "quire_make_cuda_backend");
  if (symbol == nullptr) throw Error("cannot load the CUDA back end: {}", dlerror());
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
