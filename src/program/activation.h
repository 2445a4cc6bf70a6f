#pragma once

namespace quire {

// A function of each element x. As the gate of a value v, it is multiplied by v.
struct Activation {
  enum class Kind {
    linear,  // slope * x
    silu,
    gelu,
    gelu_tanh,  // The usual approximation of gelu.
    relu,
    sigmoid,
    tanh,  // limit * tanh(x / limit)
    // Only a gate: g * sigmoid(slope * g) * (clamp(v, -limit, limit) + 1), for g = min(x, limit).
    clamped_silu,
  };

  Kind kind = Kind::linear;
  float slope = 1;
  float limit = 1;

  static constexpr Activation times(float factor) { return {Kind::linear, factor}; }
  // 0 sets no limit.
  static constexpr Activation capped_at(float limit) {
    return limit > 0 ? Activation{Kind::tanh, 1, limit} : Activation{};
  }

  constexpr bool is_identity() const { return kind == Kind::linear && slope == 1; }
};

inline constexpr Activation kSilu{Activation::Kind::silu};
inline constexpr Activation kSigmoid{Activation::Kind::sigmoid};
inline constexpr Activation kTanh{Activation::Kind::tanh};

}  // namespace quire
