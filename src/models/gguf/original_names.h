#pragma once

#include "hub/gguf.h"
#include "models/gguf/architecture.h"

namespace quire::models {

// The file's weights under transformers' names, with a tensor for each expert. Throws an Error that
// names one for which the architecture has no place.
hub::Checkpoint::Tensors under_original_names(const hub::Gguf& gguf,
                                              const GgufArchitecture& architecture);

}  // namespace quire::models
