#pragma once

#include "base/file.h"
#include "hub/checkpoint.h"

namespace quire::hub {

// The tensors of a state dict that torch.save wrote, in its zip format or in the legacy one from
// before PyTorch 1.6. They point to the file, and lie within it. Nothing in the file is executed.
Checkpoint::Tensors read_torch_file(const File& file);

}  // namespace quire::hub
