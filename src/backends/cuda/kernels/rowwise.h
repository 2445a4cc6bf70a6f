#pragma once

// The ops that treat each row of a matrix alone.

#include "backends/cuda/kernels/rounding.h"
#include "backends/cuda/kernels/state.h"
#include "program/activation.h"

namespace quire::cuda {

struct Extent {
  int rows;
  int width;
};

struct NormArgs {
  const void* scale = nullptr;  // Null for no norm.
  float epsilon = 0;
  float offset = 0;
};

void rms_norm(const Queue& queue, Extent extent, const void* in, NormArgs norm, void* out);

// A Normalize op of any kind. A null scale is 1.
struct NormalizeArgs {
  const void* in;
  NormArgs norm;
  const void* bias;
  bool centres;
  int groups;
  bool shares_scale;  // Among the groups.
  const void* residual;
  void* out;
};

void normalize(const Queue& queue, Extent extent, const NormalizeArgs& args);

// `value` may be null. `in` is as wide as the result, or one column.
void activate(const Queue& queue, Extent extent, const void* in, int in_width,
              Activation activation, const void* value, void* out);
void add(const Queue& queue, Extent extent, const void* left, const void* right, void* out);

// What follows a matrix product. A gated product has the gates' padded row, then the values'.
struct Epilogue {
  const void* bias = nullptr;
  bool gated = false;
  const void* residual = nullptr;
  bool wide = false;  // Whether the product and the output are in fp32.
  Activation activation;

  // Whether the activation is none, or a SigmoidGate.
  constexpr bool is_usual() const {
    using enum Activation::Kind;
    const Activation::Kind kind = activation.kind;
    return gated ? kind == silu || kind == gelu_tanh || kind == clamped_silu
                 : activation.is_identity();
  }
};

// With no gate, `out` may be the product.
void finish_linear(const Queue& queue, Extent extent, const void* product, const Epilogue& epilogue,
                   void* out);

// The partial products of a Linear op that is not gated, in fp32, one whole matrix after another.
struct Splits {
  const float* products;
  int count;
};

// What the next product needs made of some rows, and where.
struct NextInputs {
  NormArgs norm;
  void* rows = nullptr;
  Rounding rounding{};

  constexpr bool changes_rows() const { return norm.scale != nullptr || rounding.is_on(); }
};

// Adds them up and applies the epilogue. `next` counts only if it has a norm.
void finish_splits(const Queue& queue, Extent extent, Splits splits, const Epilogue& epilogue,
                   void* out, NextInputs next);

}  // namespace quire::cuda
