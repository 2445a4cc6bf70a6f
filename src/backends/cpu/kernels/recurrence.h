#pragma once

#include "backends/cpu/kernels/activations.h"

namespace quire::cpu::kernel {

template <typename S>
void convolve(std::span<const float* const> inputs, const float* const* taps, const float* bias,
              std::span<float> out) {
  for (ptrdiff_t i = 0; i < std::ssize(out); i += S::kLanes) {
    const ptrdiff_t rest = std::ssize(out) - i;
    auto sum = bias != nullptr ? S::load_up_to(rest, bias + i) : typename S::Floats{};
    for (size_t tap = 0; tap < inputs.size(); ++tap) {
      sum = S::fma(S::load_up_to(rest, inputs[tap] + i), S::load_up_to(rest, taps[tap] + i), sum);
    }
    S::store_up_to(rest, Activations<S>::times_sigmoid(sum, sum), &out[i]);
  }
}

// The sums over a panel's rows of `factors[row] * term(row, vector)`. Even and odd rows are summed
// apart, so that no multiplication waits for the one before it.
template <typename S, typename Term>
[[gnu::always_inline]] inline void sum_rows(std::span<const float> factors,
                                            typename S::Floats (&sums)[kPanelVectors], Term term) {
  typename S::Floats odd[kPanelVectors] = {};
  for (auto& sum : sums) sum = typename S::Floats{};
  size_t row = 0;
  for (; row + 1 < factors.size(); row += 2) {
    for (int v = 0; v < kPanelVectors; ++v) {
      sums[v] = S::fma(S::splat(factors[row]), term(row, v), sums[v]);
      odd[v] = S::fma(S::splat(factors[row + 1]), term(row + 1, v), odd[v]);
    }
  }
  for (int v = 0; v < kPanelVectors; ++v) {
    if (row < factors.size()) sums[v] = S::fma(S::splat(factors[row]), term(row, v), sums[v]);
    sums[v] += odd[v];
  }
}

// Token by token, so that a prompt gives the same bits however it is cut. The panel stays in the
// first cache, and a chunked form would need no fewer operations.
template <typename S>
void recur(const Recurrence& job) {
  using Floats = typename S::Floats;
  float* const state = job.state;
  for (size_t token = 0; token < job.gates.size(); ++token) {
    const ScanGate gate = job.gates[token];
    const std::span<const float> key = job.keys[token];
    Floats recalled[kPanelVectors] = {};
    if (job.delta) {
      sum_rows<S>(key, recalled, [&](size_t row, int v) {
        return S::load(state + (row * kPanelVectors + v) * S::kLanes);
      });
    }
    Floats values[kPanelVectors];
    Floats updates[kPanelVectors];
    for (int v = 0; v < kPanelVectors; ++v) {
      values[v] = S::load_at(job.values[token], v * S::kLanes);
      updates[v] = gate.strength * (values[v] - gate.decay * recalled[v]);
    }
    Floats results[kPanelVectors];
    sum_rows<S>(job.queries[token], results, [&](size_t row, int v) {
      float* place = state + (row * kPanelVectors + v) * S::kLanes;
      const Floats updated = S::fma(S::splat(key[row]), updates[v], gate.decay * S::load(place));
      S::store(updated, place);
      return updated;
    });
    for (int v = 0; v * S::kLanes < job.values.width; ++v) {
      S::store_up_to(job.values.width - v * S::kLanes, results[v] + job.skip * values[v],
                     job.out[token].data() + v * S::kLanes);
    }
  }
}

}  // namespace quire::cpu::kernel
