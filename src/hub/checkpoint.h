#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/file.h"

namespace quire::hub {

struct StoredTensor {
  std::string type_name;      // As safetensors has it: "BF16", "I32".
  std::optional<DType> type;  // Unset for a type that is not one of these.
  std::vector<int64_t> shape;
  const File* file;
  uint64_t offset;                     // Of its first byte in the file.
  std::vector<int64_t> strides;        // In elements. Empty if they are stored in row-major order.
  std::shared_ptr<const void> holder;  // If set, it keeps the file open.

  // Fills `out` with elements from `first` on, converted to `as`. Safe from many threads.
  void read(uint64_t first, DType as, std::span<std::byte> out) const;
};

// The tensors of a model folder: one file or shards, in safetensors or else PyTorch's format.
class Checkpoint {
 public:
  using Tensors = std::map<std::string, StoredTensor, std::less<>>;

  // Reads the headers. Throws an Error that names a missing, truncated or damaged file.
  explicit Checkpoint(const std::filesystem::path& folder);

  const Tensors& tensors() const { return tensors_; }

 private:
  std::vector<File> files_;
  Tensors tensors_;
};

// These tensors have holders. Those in each of the `subfolders` get its name before theirs, as in
// "2_Dense.linear.bias".
Checkpoint::Tensors open_tensors(const std::filesystem::path& folder,
                                 const std::vector<std::string>& subfolders = {});

// `bytes` are its elements in row-major order.
StoredTensor tensor_in_memory(std::string type_name, std::vector<int64_t> shape,
                              std::vector<std::byte> bytes);

}  // namespace quire::hub
