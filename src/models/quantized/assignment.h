#pragma once

// How a program learns what is quantized. No family has a part in it.

#include "models/weights.h"

namespace quire::models {

// Marks the weights that stay quantized, and cuts the products whose parts then differ. Weights
// before the `first` stay as they are.
void assign_quantization(Program& program, const Weights& weights, size_t first = 0);

// With the checkpoint's scales, where it has them. It comes before `assign_quantization`.
void quantize_caches(Program& program, const Weights& weights, Fp8 type);

// Whether a tensor is a scale of attention's inputs, which only a quantized cache needs.
bool is_attention_scale(std::string_view name);

}  // namespace quire::models
