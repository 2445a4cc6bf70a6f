#include "base/module.h"

#include <dlfcn.h>
#include <link.h>

#include "base/error.h"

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

}  // namespace

// Beside this file, or in a folder of its kind once it is installed. Tests, and a wheel's program,
// are one level down, and the Python module of a build is two.
std::optional<fs::path> find_installed(std::string_view name, std::string_view kind) {
  const fs::path folder = own_file().parent_path();
  const fs::path above = folder.parent_path();
  for (const fs::path& place : {folder, folder / kind, above / kind, above, above.parent_path()}) {
    const bool is_own = place != above.parent_path() || fs::exists(place / "CMakeCache.txt");
    if (fs::path file = place / name; is_own && fs::is_regular_file(file)) return file;
  }
  return std::nullopt;
}

LoadedSymbol load_symbol(const fs::path& library, const char* symbol) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = handle == nullptr ? nullptr : dlsym(handle, symbol);
  return {address, address == nullptr ? dlerror() : ""};
}

void* Module::entry() const {
  const auto file = find_installed(fmt::format("libquire_{}.so", name), "lib");
  if (!file) {
    throw Error(
        "this build has no support for {}: install {} and build Quire again, as ./run cluster does",
        purpose, packages);
  }
  const auto [address, fault] = load_symbol(*file, fmt::format("quire_{}", name).c_str());
  if (address == nullptr)
    throw Error("cannot load the support for {} (it needs {}): {}", purpose, packages, fault);
  return address;
}

}  // namespace quire
