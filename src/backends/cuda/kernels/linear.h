#pragma once

#include "backends/cuda/kernels/bands.h"
#include "backends/cuda/kernels/rowwise.h"

namespace quire::cuda {

// A kernel that is launched just before a tiled product, and runs beside it. The product starts on
// its inputs at the signal, and waits for that kernel only before it writes.
struct Companion {
  const int* signal = nullptr;  // Raised once all earlier kernels have ended.
  int shared_bytes = 0;
  const void* terms =
      nullptr;  // What it leaves to be added before a gate, laid out as the product.
};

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
  Rounding rounding{};  // Of `in`.
  // Unless 0, `out` is in fp8 with this fixed scale. Only for a gated product of inputs in fp8,
  // whose outputs are a multiple of kFp8Run.
  float out_scale = 0;
  bool owns_input = false;  // Whether no other op reads `in`.
  Companion companion{};

  constexpr bool is_quantized() const { return bands.factors != nullptr; }
  constexpr bool unpacks() const { return is_quantized() && !rounding.is_on(); }
  constexpr Rounding rounding_with(float* token_scales) const {
    return {bands.input_scale, bands.input_scale != 0 ? nullptr : token_scales};
  }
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
