#pragma once

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/dequantize.h"
#include "backends/cpu/kernels/integer_linear.h"
#include "backends/cpu/kernels/linear.h"
#include "backends/cpu/kernels/peaks.h"
#include "backends/cpu/kernels/recurrence.h"
#include "backends/cpu/kernels/rowwise.h"
#include "backends/cpu/kernels/scan.h"

namespace quire::cpu::kernel {

template <typename Isa, typename Element>
Kernels table_of(DType dtype) {
  using S = Simd<Isa>;
  using F = Format<Isa, Element>;
  using Exact = Format<Isa, float>;
  static_assert(Isa::kTileRows <= kMaxTileRows && 4 * S::kLanes <= kMaxColumns);
  return {
      .dtype = dtype,
      .lanes = S::kLanes,
      .tile_rows = Isa::kTileRows,
      .operand_size = sizeof(typename F::Operand),
      .normalize = normalize<S>,
      .centre = centre<S>,
      .activate = activate<S>,
      .scale = scale<S>,
      .blend = blend<S>,
      .plain = {sizeof(typename F::Operand) * kChunk, pack_row<F>, multiply<F>, multiply_pair<F>},
      .rounded = integer_multiplier<S>(),
      .exact = {sizeof(float) * kChunk, pack_row<Exact>, multiply_exactly<Exact>, nullptr},
      .dequantize = dequantize<S>,
      .widen_fp8 = widen_fp8<F>,
      .transform_head = transform_head<S>,
      .store_in_strip = store_in_strip<F>,
      .attend = attend<F>,
      .convolve = convolve<S>,
      .recur = recur<S>,
      .largest = largest<S>,
      .find_above = find_above<S>,
      .count_above = count_above<S>,
      .sum_at_least = sum_at_least<S>,
      .copy_at_least = copy_at_least<S>,
      .exponentiate = exponentiate<S>,
      .read_through = read_through<S>,
      .multiply_in_place = multiply_in_place<F>,
  };
}

template <typename Isa>
Kernels table(DType dtype) {
  if (dtype == DType::bf16) return table_of<Isa, Bf16>(dtype);
  return dtype == DType::f16 ? table_of<Isa, F16>(dtype) : table_of<Isa, float>(dtype);
}

}  // namespace quire::cpu::kernel
