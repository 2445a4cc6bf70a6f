// An input is a header, then perhaps a zero byte and the data. One that starts with a zero byte is
// the whole file. Every tensor that is accepted must be readable, within the file.

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include <sys/mman.h>

#include "base/error.h"
#include "hub/safetensors.h"

namespace quire::hub {
namespace {

std::string as_file(std::string_view input) {
  if (input.starts_with('\0')) return std::string(input.substr(1));
  const uint64_t length = std::min(input.find('\0'), input.size());
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  return file.append(input.substr(0, length))
      .append(input.substr(std::min(length + 1, input.size())));
}

void check_readable(const StoredTensor& tensor) {
  if (!tensor.type) return;
  uint64_t count = 1;
  for (const int64_t extent : tensor.shape) count *= extent;
  QUIRE_CHECK(tensor.offset + count * size_of(*tensor.type) <= tensor.file->size());
  std::vector<float> values(count);
  tensor.read(0, DType::f32, std::as_writable_bytes(std::span(values)));
}

}  // namespace
}  // namespace quire::hub

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quire;
  static const std::string path = "/proc/self/fd/" + std::to_string(memfd_create("weights", 0));
  std::ofstream(path, std::ios::binary)
      << hub::as_file({reinterpret_cast<const char*>(data), size});
  const File file(path);
  hub::Checkpoint::Tensors tensors;
  try {
    tensors = hub::read_safetensors(file);
  } catch (const Error&) {
    return 0;
  }
  for (const auto& [name, tensor] : tensors) hub::check_readable(tensor);
  return 0;
}
