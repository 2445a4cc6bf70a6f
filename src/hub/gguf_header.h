#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "base/json.h"
#include "hub/checkpoint.h"

namespace quire::hub {

// The metadata and the tensors of one file in version 2 or 3 of GGUF. The file must outlive it.
class GgufHeader {
 public:
  // Checks every size against the file. Throws an Error that names the file and the fault.
  explicit GgufHeader(const File& file);

  // Shapes are row-major, so the reverse of ggml's. `type_name` is ggml's, such as "Q4_K".
  const Checkpoint::Tensors& tensors() const { return tensors_; }

  // Values are read when they are asked for, since a vocabulary takes megabytes.
  Json value(std::string_view key) const;        // Null if there is none.
  Json metadata(std::string_view prefix) const;  // An object of the keys that start so.

 private:
  void read();

  const File& file_;
  std::map<std::string, uint64_t, std::less<>> places_;  // Of each key's type and value.
  Checkpoint::Tensors tensors_;
};

// The size of a tensor of a GGUF file, or of some of its rows.
uint64_t gguf_bytes(const StoredTensor& tensor);

}  // namespace quire::hub
