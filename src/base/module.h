#pragma once

// Parts of Quire that need a library which not every machine has. Each is a shared object beside
// the program, loaded only when it is used.

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace quire {

// A file of this install, given its name in the folder for `kind`, which is "bin" or "lib".
std::optional<std::filesystem::path> find_installed(std::string_view name, std::string_view kind);

// The address of a symbol, or null and the loader's message. The library is never closed: its code
// must stay for as long as anything that it made.
struct LoadedSymbol {
  void* address;
  std::string fault;
};
LoadedSymbol load_symbol(const std::filesystem::path& library, const char* symbol);

struct Module {
  std::string_view name;      // "gloo" for libquire_gloo.so, which exports quire_gloo.
  std::string_view purpose;   // What needs it.
  std::string_view packages;  // Debian's, which building it takes.

  // Throws an Error that says what to install.
  void* entry() const;

  template <typename Function>
  Function& load() const {
    return *reinterpret_cast<Function*>(entry());
  }
};

}  // namespace quire

#define QUIRE_MODULE_ENTRY extern "C" __attribute__((visibility("default")))
