#pragma once

#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

#include <sys/mman.h>

#include "base/error.h"
#include "hub/checkpoint.h"

namespace quire::hub {

// Every tensor that is accepted must be readable, within the file.
inline void check_readable(const StoredTensor& tensor) {
  if (!tensor.type) return;
  uint64_t count = 1;
  for (const int64_t extent : tensor.shape) count *= extent;
  QUIRE_CHECK(count * size_of(*tensor.type) <= tensor.file->size());
  std::vector<float> values(count);
  const uint64_t cut = count / 3;
  tensor.read(0, DType::f32, std::as_writable_bytes(std::span(values).first(cut)));
  tensor.read(cut, DType::f32, std::as_writable_bytes(std::span(values).subspan(cut)));
}

// `read` gives the tensors of a file, or throws an Error.
template <typename Read>
void try_file(std::string_view content, const Read& read) {
  static const std::string path = "/proc/self/fd/" + std::to_string(memfd_create("weights", 0));
  std::ofstream(path, std::ios::binary) << content;
  const File file(path);
  Checkpoint::Tensors tensors;
  try {
    tensors = read(file);
  } catch (const Error&) {
    return;
  }
  for (const auto& [name, tensor] : tensors) check_readable(tensor);
}

}  // namespace quire::hub
