#pragma once

#include "base/file.h"
#include "hub/checkpoint.h"

namespace quire::hub {

// The tensors of one safetensors file, which they point to. They are checked to cover its data
// exactly, without gaps or overlaps.
Checkpoint::Tensors read_safetensors(const File& file);

}  // namespace quire::hub
