#pragma once

#include "backends/cuda/kernels/bands.h"
#include "backends/cuda/kernels/rowwise.h"

namespace quire::cuda {

struct LinearArgs {
  int rows;
  int inputs;
  int outputs;
  const void* in;
  NormArgs norm;
  const void* weight;  // A row for each column of the padded product, or `bands`.
  Epilogue epilogue;
  void* out;
  // How many matrices lie one under another, as do their biases. All gates come before all values.
  int stacked = 1;
  Bands bands{};
  const float* token_scales = nullptr;  // If set, `in` is in fp8, as `stage_inputs` leaves it.

  constexpr bool is_quantized() const { return bands.factors != nullptr; }
  constexpr int band_outputs() const { return epilogue.gated ? kBandRows / 2 : kBandRows; }
  constexpr int layer_rows() const { return stacked * pitch_of(outputs); }
  constexpr int product_width() const { return pitch_of(outputs) * (epilogue.gated ? 2 : 1); }
};

// A whole Linear op in one kernel, for so few rows that reading the weights is all the work.
bool can_stream_linear(const Gpu& gpu, const LinearArgs& args);
void stream_linear(const Queue& queue, const LinearArgs& args);

// The same for quantized weights with no order.
bool can_stream_bands(const Gpu& gpu, const LinearArgs& args);
void stream_bands(const Queue& queue, const LinearArgs& args);

}  // namespace quire::cuda
