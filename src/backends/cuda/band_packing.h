#pragma once

#include <cstddef>

#include "program/quantized_rows.h"

namespace quire::cuda {

// Makes a row the one at `place` of a band, as kernels/bands.h describes it.
void put_in_band(const QuantizedRows& rows, int row, int place, std::byte* band);

}  // namespace quire::cuda
