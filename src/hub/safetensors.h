#pragma once

#include "base/file.h"
#include "hub/checkpoint.h"

namespace quire::hub {

// The tensors of one safetensors file, which they point to. They are checked to cover its data
// exactly, without gaps or overlaps.
Checkpoint::Tensors read_safetensors(const File& file);

// Nothing for a type that is not a DType.
std::optional<DType> plain_type(std::string_view type_name);

}  // namespace quire::hub
