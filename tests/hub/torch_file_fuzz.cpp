// An input is a whole file. Every tensor that is accepted must be readable, within the file.

#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include <sys/mman.h>

#include "base/error.h"
#include "hub/torch_file.h"

namespace quire::hub {
namespace {

void check_readable(const StoredTensor& tensor) {
  if (!tensor.type) return;
  uint64_t count = 1;
  for (const int64_t extent : tensor.shape) count *= extent;
  QUIRE_CHECK(count * size_of(*tensor.type) <= tensor.file->size());
  std::vector<float> values(count);
  const uint64_t cut = count / 3;
  tensor.read(0, DType::f32, std::as_writable_bytes(std::span(values).first(cut)));
  tensor.read(cut, DType::f32, std::as_writable_bytes(std::span(values).subspan(cut)));
}

}  // namespace
}  // namespace quire::hub

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quire;
  static const std::string path = "/proc/self/fd/" + std::to_string(memfd_create("weights", 0));
  std::ofstream(path, std::ios::binary)
      << std::string_view(reinterpret_cast<const char*>(data), size);
  const File file(path);
  hub::Checkpoint::Tensors tensors;
  try {
    tensors = hub::read_torch_file(file);
  } catch (const Error&) {
    return 0;
  }
  for (const auto& [name, tensor] : tensors) hub::check_readable(tensor);
  return 0;
}
