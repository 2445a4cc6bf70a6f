#pragma once

#include "backends/cuda/kernels/numeric.cuh"
#include "program/activation.h"

namespace quire::cuda {

__device__ inline float sigmoid(float x) { return __fdividef(1, 1 + fast_exp2(-kLog2E * x)); }

// SiLU, the approximate GELU and the clamped SiLU, as one formula with no branches.
class SigmoidGate {
 public:
  __device__ explicit SigmoidGate(const Activation& activation) {
    if (activation.kind == Activation::Kind::gelu_tanh) {
      linear_ *= 1.595769122F;
      cubic_ = -kLog2E * 0.07135481627F;
    } else if (activation.kind == Activation::Kind::clamped_silu) {
      linear_ *= activation.slope;
      limit_ = activation.limit;
      shift_ = 1;
    }
  }

  __device__ float operator()(float x, float value) const {
    x = fminf(x, limit_);
    return __fdividef(x, 1 + fast_exp2(x * fmaf(cubic_ * x, x, linear_))) *
           (fminf(fmaxf(value, -limit_), limit_) + shift_);
  }

 private:
  float linear_ = -kLog2E;
  float cubic_ = 0;
  float limit_ = INFINITY;
  float shift_ = 0;
};

// activation(x), as the gate of `value`.
__device__ inline float activated(const Activation& activation, float x, float value = 1) {
  switch (activation.kind) {
    case Activation::Kind::linear:
      return activation.slope * x * value;
    case Activation::Kind::gelu:
      return x * (0.5F + 0.5F * erff(x * 0.7071067812F)) * value;
    case Activation::Kind::relu:
      return (x < 0 ? 0 : x) * value;
    case Activation::Kind::sigmoid:
      return sigmoid(x) * value;
    case Activation::Kind::tanh:
      return activation.limit * tanhf(__fdividef(x, activation.limit)) * value;
    default:
      return SigmoidGate(activation)(x, value);
  }
}

}  // namespace quire::cuda
