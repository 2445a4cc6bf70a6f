// An input is a whole file.

#include <nlohmann/json.hpp>

#include "hub/file_fuzzing.h"
#include "hub/gguf_header.h"

namespace quire::hub {
namespace {

Checkpoint::Tensors read_all(const File& file) {
  const GgufHeader header(file);
  for (const auto& [name, tensor] : header.tensors())
    QUIRE_CHECK(tensor.offset <= file.size() && gguf_bytes(tensor) <= file.size() - tensor.offset);
  header.metadata("");
  return header.tensors();
}

}  // namespace
}  // namespace quire::hub

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  quire::hub::try_file({reinterpret_cast<const char*>(data), size}, quire::hub::read_all);
  return 0;
}
