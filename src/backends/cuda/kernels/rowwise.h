#pragma once

// The ops that treat each row of a matrix alone.

#include "backends/cuda/kernels/state.h"

namespace quire::cuda {

struct Extent {
  int rows;
  int width;
};

struct NormArgs {
  const void* scale = nullptr;  // Null for no norm.
  float epsilon = 0;
};

void embed(const Queue& queue, Extent extent, const State& state, const void* table, void* out);
void select_outputs(const Queue& queue, Extent extent, const State& state, const void* in,
                    void* out);
void rms_norm(const Queue& queue, Extent extent, const void* in, NormArgs norm, void* out);
void add(const Queue& queue, Extent extent, const void* left, const void* right, void* out);

// What follows a matrix product. A gated product has the gates' padded row, then the values'.
struct Epilogue {
  const void* bias = nullptr;
  bool gated = false;
  const void* residual = nullptr;
  bool wide = false;  // Whether the product and the output are in fp32.
};

void finish_linear(const Queue& queue, Extent extent, const void* product, const Epilogue& epilogue,
                   void* out);

// The partial products of a Linear op that is not gated, in fp32, one whole matrix after another.
struct Splits {
  const float* products;
  int count;
};

// Adds them up and applies the epilogue. If there is a norm, `normed` gets that of the result.
void finish_splits(const Queue& queue, Extent extent, Splits splits, const Epilogue& epilogue,
                   void* out, NormArgs norm, void* normed);

}  // namespace quire::cuda
