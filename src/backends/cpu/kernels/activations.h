#pragma once

#include "backends/cpu/kernels/simd.h"

namespace quire::cpu::kernel {

// Each is within about 1e-7 of the true value, relative to the larger of that and its argument.
template <typename S>
struct Activations {
  using Floats = typename S::Floats;

  // x * sigmoid(y)
  static Floats times_sigmoid(Floats x, Floats y) {
    const Floats decay = S::exp(S::min(y, -y));
    return (y < 0.F ? x * decay : x) / (1.F + decay);
  }

  static Floats tanh(Floats x) {
    const Floats decay = S::exp(2.F * S::min(x, -x));
    const Floats far = (1.F - decay) / (1.F + decay);
    const Floats square = x * x;
    const Floats near = x * polynomial(square, {62.F / 2835, -17.F / 315, 2.F / 15, -1.F / 3, 1});
    return square < 0.0625F ? near : x < 0.F ? -far : far;
  }

  // With the error function of Abramowitz and Stegun, 7.1.26.
  [[gnu::always_inline]] static Floats gelu(Floats x) {
    const Floats t = 1.F / S::fma(S::max(x, -x), S::splat(0.23164189F), S::splat(1));
    const Floats series =
        polynomial(t, {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F});
    const Floats tail = 0.5F * t * series * S::exp(-0.5F * x * x);
    return x * (x < 0.F ? tail : 1.F - tail);
  }

  [[gnu::always_inline]] static Floats apply(const Activation& activation, Floats x) {
    switch (activation.kind) {
      case Activation::Kind::silu:
        return times_sigmoid(x, x);
      case Activation::Kind::gelu:
        return gelu(x);
      case Activation::Kind::gelu_tanh:
        return times_sigmoid(x,
                             x * S::fma(x * x, S::splat(0.07135481627F), S::splat(1.595769122F)));
      case Activation::Kind::relu:
        return x < 0.F ? Floats{} : x;
      case Activation::Kind::sigmoid:
        return times_sigmoid(S::splat(1), x);
      case Activation::Kind::tanh:
        return activation.limit * tanh(x / activation.limit);
      default:
        return activation.slope * x;
    }
  }

  [[gnu::always_inline]] static Floats gate(const Activation& activation, Floats x, Floats value) {
    if (activation.kind != Activation::Kind::clamped_silu) return apply(activation, x) * value;
    const Floats limit = S::splat(activation.limit);
    x = S::min(limit, x);
    return times_sigmoid(x, activation.slope * x) * (S::max(-limit, S::min(limit, value)) + 1.F);
  }

 private:
  // The highest power first.
  template <size_t kCount>
  static Floats polynomial(Floats x, const float (&coefficients)[kCount]) {
    Floats sum = S::splat(coefficients[0]);
    for (size_t i = 1; i < kCount; ++i) sum = S::fma(sum, x, S::splat(coefficients[i]));
    return sum;
  }
};

}  // namespace quire::cpu::kernel
