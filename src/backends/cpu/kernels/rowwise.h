#pragma once

#include "backends/cpu/kernels/activations.h"
#include "backends/cpu/kernels/tile.h"

namespace quire::cpu::kernel {

// A row, normalised as it is read.
template <typename S>
class NormalizedRow {
 public:
  using Floats = typename S::Floats;

  NormalizedRow(std::span<const float> row, RowNorm norm)
      : row_(row), scale_(norm.scale), offset_(norm.offset) {
    if (scale_ == nullptr) return;
    Floats squares{};
    for (ptrdiff_t i = 0; i < std::ssize(row); i += S::kLanes) {
      const Floats values = S::load_at(row, i);
      squares = S::fma(values, values, squares);
    }
    const float mean = S::sum_of_lanes(squares) / static_cast<float>(row.size());
    factor_ = 1 / std::sqrt(mean + norm.epsilon);
  }

  // Zeros past the end.
  Floats load_at(ptrdiff_t index) const {
    const Floats values = S::load_at(row_, index);
    if (scale_ == nullptr) return values;
    return values * factor_ * (S::load_at({scale_, row_.size()}, index) + offset_);
  }

 private:
  std::span<const float> row_;
  const float* scale_;
  float offset_;
  float factor_ = 1;
};

template <typename S>
void normalize(std::span<const float> in, RowNorm norm, float* out) {
  const NormalizedRow<S> row(in, norm);
  for (ptrdiff_t i = 0; i < std::ssize(in); i += S::kLanes) {
    S::store_up_to(std::ssize(in) - i, row.load_at(i), out + i);
  }
}

template <typename S>
void centre(std::span<const float> in, float* out) {
  typename S::Floats sums{};
  for (ptrdiff_t i = 0; i < std::ssize(in); i += S::kLanes) sums += S::load_at(in, i);
  const float mean = S::sum_of_lanes(sums) / static_cast<float>(in.size());
  for (ptrdiff_t i = 0; i < std::ssize(in); i += S::kLanes) {
    S::store_up_to(std::ssize(in) - i, S::load_at(in, i) - mean, out + i);
  }
}

template <typename S>
void activate(std::span<const float> in, Activation activation, const float* values, float* out) {
  for (ptrdiff_t i = 0; i < std::ssize(in); i += S::kLanes) {
    const ptrdiff_t rest = std::ssize(in) - i;
    const auto value = values != nullptr ? S::load_up_to(rest, values + i) : S::splat(1);
    S::store_up_to(rest, Activations<S>::gate(activation, S::load_at(in, i), value), out + i);
  }
}

template <typename S>
void scale(std::span<const float> in, float factor, float* out) {
  for (ptrdiff_t i = 0; i < std::ssize(in); i += S::kLanes) {
    S::store_up_to(std::ssize(in) - i, S::load_at(in, i) * factor, out + i);
  }
}

template <typename S>
void blend(std::span<const float> left, float left_factor, const float* right, float right_factor,
           float* out) {
  for (ptrdiff_t i = 0; i < std::ssize(left); i += S::kLanes) {
    const ptrdiff_t rest = std::ssize(left) - i;
    const auto sum =
        S::load_at(left, i) * left_factor + S::load_up_to(rest, right + i) * right_factor;
    S::store_up_to(rest, sum, out + i);
  }
}

template <typename F>
void pack_row(std::span<const float> in, RowNorm norm, int row, int rows, std::byte* tile) {
  const NormalizedRow<F> values(in, norm);
  auto* operands = reinterpret_cast<typename F::Operand*>(tile) + row * kChunk;
  const int depth = round_up(static_cast<int>(in.size()), kChunk);
  for (int i = 0; i < depth; i += F::kLanes) {
    F::store_operands(values.load_at(i), operands + F::operand_index(i, rows));
  }
}

}  // namespace quire::cpu::kernel
