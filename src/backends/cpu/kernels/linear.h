#pragma once

#include "backends/cpu/kernels/tile.h"

namespace quire::cpu::kernel {

// The rows of a result lie too far apart for the processor to foresee.
template <typename S>
[[gnu::always_inline]] inline void request_results(const TileProduct& product) {
  const int columns = (product.gated ? 1 : kPanelVectors) * S::kLanes;
  for (int row = 0; row < product.rows; ++row) {
    for (int column = 0; column < columns; column += kCacheLine / sizeof(float)) {
      request(product.out[row].data() + column);
      if (product.residual.data != nullptr) request(product.residual[row].data() + column);
    }
  }
}

// Turns a tile's sums into results: bias, then gate, then residual.
template <typename S>
[[gnu::noinline]] void finish_product(const TileProduct& product, const float* sums) {
  const int vectors = product.gated ? 1 : kPanelVectors;
  for (int row = 0; row < product.rows; ++row) {
    typename S::Floats results[kPanelVectors];
    for (int v = 0; v < kPanelVectors; ++v) {
      results[v] = S::load(sums + (row * kPanelVectors + v) * S::kLanes);
      if (product.bias != nullptr) results[v] += S::load(product.bias + v * S::kLanes);
    }
    if (product.gated) results[0] = S::silu(results[0]) * results[1];
    for (int v = 0; v < vectors; ++v) {
      if (product.residual.data != nullptr) {
        results[v] += S::load(product.residual[row].data() + v * S::kLanes);
      }
      S::store(results[v], product.out[row].data() + v * S::kLanes);
    }
  }
}

template <typename F, int kRows>
struct Multiply {
  using Element = typename F::Element;

  static constexpr int kColumns = kPanelVectors * F::kLanes;
  static constexpr int kPacksPerChunk = kChunk / F::kPack;
  static constexpr int kPackElements = kColumns * F::kPack;
  static constexpr int kLinesPerPack = ceil_div(kPackElements * sizeof(Element), kCacheLine);

  [[gnu::noinline]] static void run(const TileProduct& product) {
    if (product.finishes) request_results<F>(product);
    Tile<F, kRows, kPanelVectors> tile;
    if (product.resumes) tile.load(product.partial, kColumns);

    const auto* operands = reinterpret_cast<const typename F::Operand*>(product.operands);
    const auto* weights = reinterpret_cast<const Element*>(product.weights);
    const std::byte* upcoming = product.upcoming;
    const int request_stride =
        ceil_div(product.upcoming_bytes_per_chunk, kPacksPerChunk * kLinesPerPack);

    for (int chunk = 0; chunk < product.chunks; ++chunk) {
#pragma GCC unroll 1
      for (int pack = 0; pack < kPacksPerChunk; ++pack) {
        for (int line = 0; line < kLinesPerPack; ++line) {
          request(upcoming);
          upcoming += request_stride;
        }
        tile.add(operands + pack * F::kPack, {weights, weights + F::kLanes * F::kPack}, 0);
        weights += kPackElements;
      }
      operands += kRows * kChunk;
    }

    tile.store(product.partial, kColumns);
    if (product.finishes) finish_product<F>(product, product.partial);
  }
};

template <typename F>
void multiply(const TileProduct& product) {
  run_for_rows<Multiply, F>(product);
}

}  // namespace quire::cpu::kernel
