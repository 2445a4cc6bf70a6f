// An input is a whole file.

#include "hub/file_fuzzing.h"
#include "hub/torch_file.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer calls this name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  quire::hub::try_file({reinterpret_cast<const char*>(data), size}, quire::hub::read_torch_file);
  return 0;
}
