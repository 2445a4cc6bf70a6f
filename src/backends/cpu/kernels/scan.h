#pragma once

// Passes over long arrays, from which sampling is built.

#include "backends/cpu/kernels/simd.h"

namespace quire::cpu::kernel {

// Independent chains of arithmetic, to hide the latency of each.
inline constexpr int kChains = 4;

template <typename S>
float largest(std::span<const float> values) {
  typename S::Floats tops[kChains];
  for (auto& top : tops) top = S::splat(-kInfinity);
  for (ptrdiff_t i = 0; i < std::ssize(values); i += kChains * S::kLanes) {
    for (int chain = 0; chain < kChains; ++chain) {
      tops[chain] = S::max(S::load_at(values, i + chain * S::kLanes, -kInfinity), tops[chain]);
    }
  }
  for (int chain = 1; chain < kChains; ++chain) tops[0] = S::max(tops[chain], tops[0]);
  return S::max_of_lanes(tops[0]);
}

template <typename S>
size_t find_above(std::span<const float> values, float bound) {
  size_t i = 0;
  while (i + S::kLanes <= values.size() && !S::any(S::load(&values[i]) > bound)) i += S::kLanes;
  while (i < values.size() && !(values[i] > bound)) ++i;
  return i;
}

template <typename S>
int count_above(std::span<const float> values, float bound) {
  typename S::Ints counts{};
  for (ptrdiff_t i = 0; i < std::ssize(values); i += S::kLanes) {
    counts -= S::load_at(values, i, -kInfinity) > bound;  // True is -1.
  }
  int count = 0;
  for (int lane = 0; lane < S::kLanes; ++lane) count += counts[lane];
  return count;
}

template <typename S>
double sum_at_least(std::span<const float> values, float floor) {
  using Floats = typename S::Floats;
  // Floats add up only short runs, so that the error does not grow with the length.
  constexpr ptrdiff_t kRun = 16 * S::kLanes;
  double total = 0;
  for (ptrdiff_t first = 0; first < std::ssize(values); first += kRun) {
    Floats sums{};
    for (ptrdiff_t i = first; i < std::min(first + kRun, std::ssize(values)); i += S::kLanes) {
      const Floats vector = S::load_at(values, i);
      sums += vector >= floor ? vector : Floats{};
    }
    total += S::sum_of_lanes(sums);
  }
  return total;
}

template <typename S>
size_t copy_at_least(std::span<const float> values, float floor, float* out) {
  size_t count = 0;
  for (ptrdiff_t first = 0; first < std::ssize(values); first += S::kLanes) {
    if (!S::any(S::load_at(values, first) >= floor)) continue;
    for (ptrdiff_t i = first; i < std::min(first + S::kLanes, std::ssize(values)); ++i) {
      out[count] = values[i];
      count += values[i] >= floor ? 1 : 0;
    }
  }
  return count;
}

template <typename S>
void exponentiate(std::span<const float> logits, float top, float factor, float floor, float* out) {
  using Floats = typename S::Floats;
  for (ptrdiff_t i = 0; i < std::ssize(logits); i += S::kLanes) {
    const Floats vector = S::load_at(logits, i);
    const Floats weights = S::exp((vector - top) * factor);
    S::store_up_to(std::ssize(logits) - i, vector >= floor ? weights : Floats{}, out + i);
  }
}

}  // namespace quire::cpu::kernel
