// resolve_model NAME text|all|gguf REVISION prints the model's path, for the tests in Python.

#include <cstdio>
#include <string_view>

#include "base/error.h"
#include "hub/resolve.h"

int main(int argc, char** argv) {
  using quire::hub::Files;
  QUIRE_CHECK(argc == 4);
  try {
    const std::string_view wanted = argv[2];
    const Files files = wanted == "all" ? Files::all : wanted == "gguf" ? Files::gguf : Files::text;
    std::puts(quire::hub::resolve({.name = argv[1], .revision = argv[3]}, files).c_str());
    return 0;
  } catch (const quire::Error& fault) {
    fmt::print(stderr, "error: {}\n", fault.what());
    return 1;
  }
}
