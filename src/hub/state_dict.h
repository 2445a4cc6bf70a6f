#pragma once

#include <map>
#include <string>

#include "hub/checkpoint.h"
#include "hub/weight_file.h"

namespace quire::hub {

// What the pickle in a file of torch.save says. Tensors are views of storages, which lie outside
// the pickle and go by keys.
struct StateDict {
  struct Storage {
    uint64_t count;  // Of elements.
    uint64_t bytes;
    bool operator==(const Storage&) const = default;
  };
  struct View {
    std::string storage;
    StoredTensor
        tensor;  // Has no file yet. It lies within the storage, and `offset` is from there.
  };

  std::map<std::string, Storage> storages;
  std::map<std::string, View> tensors;
};

// Errors do not name the file.
StateDict read_state_dict(Cursor& cursor, uint64_t file_size);

}  // namespace quire::hub
