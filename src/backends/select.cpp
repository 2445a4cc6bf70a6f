#include "backends/select.h"

#include <filesystem>

#include <dlfcn.h>
#include <link.h>

#include "backends/cuda/module.h"
#include "base/error.h"
#include "base/log.h"

namespace quire {
namespace {

namespace fs = std::filesystem;

// The program, or the shared library, that this code is part of.
fs::path own_file() {
  Dl_info info;
  link_map* map = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_file), &info, reinterpret_cast<void**>(&map),
          RTLD_DL_LINKMAP);
  if (map != nullptr && *map->l_name != '\0') return fs::absolute(map->l_name);
  return fs::read_symlink("/proc/self/exe");
}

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

// Beside this file, or in ../lib once it is installed. Tests, and a wheel's program, are one level
// down.
fs::path find_cuda_module() {
  const fs::path folder = own_file().parent_path();
  for (const fs::path& place : {folder, folder.parent_path() / "lib", folder.parent_path()}) {
    if (fs::path module = place / "libquire_cuda.so"; fs::exists(module)) return module;
  }
  throw Error("this build has no CUDA back end (./run build --cuda adds it)");
}

std::unique_ptr<Backend> load_cuda() {
  // Never closed: the back end's code must stay for as long as anything that it made.
  void* module = dlopen(find_cuda_module().c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = module == nullptr ? nullptr : dlsym(module, "quire_make_cuda_backend");
  if (symbol == nullptr) throw explain_load(dlerror());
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
