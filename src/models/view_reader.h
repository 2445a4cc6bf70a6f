#pragma once

#include <span>

#include "hub/checkpoint.h"
#include "program/weight.h"

namespace quire::models {

// As WeightSource::read, for a weight that has a view of `tensor`. `source` tells this tensor's
// checkpoint from any other that the process has opened.
void read_view(const hub::StoredTensor& tensor, uint64_t source, const WeightSpec& weight,
               int first_row, DType type, std::span<std::byte> out);

}  // namespace quire::models
