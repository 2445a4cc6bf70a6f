#pragma once

#include "models/quantized/stored_matrix.h"

namespace quire::models {

// For a tensor of a GGUF file, whose blocks hold codes and scales together. Null if its type is not
// among `ggml_block_types`.
std::unique_ptr<StoredMatrix> open_ggml_blocks(const hub::StoredTensor& tensor, MatrixShape shape);

std::string ggml_block_types();

}  // namespace quire::models
