// An input is a header, then perhaps a zero byte and the data. One that starts with a zero byte is
// the whole file.

#include <algorithm>
#include <string>

#include "hub/file_fuzzing.h"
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

}  // namespace
}  // namespace quire::hub

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace quire::hub;
  try_file(as_file({reinterpret_cast<const char*>(data), size}), read_safetensors);
  return 0;
}
