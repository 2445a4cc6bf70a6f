#pragma once

#include "hub/checkpoint.h"

namespace quire::hub {

// Fills `out` with the elements from `first` on, in row-major order and in their stored type, of
// a tensor that has strides.
void read_strided(const StoredTensor& tensor, uint64_t first, std::span<std::byte> out);

}  // namespace quire::hub
