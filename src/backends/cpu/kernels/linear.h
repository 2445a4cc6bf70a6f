#pragma once

#include "backends/cpu/kernels/activations.h"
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

// Turns a tile's sums into results: factor, then bias, then activation, then residual. A row of
// sums has `row_vectors`.
template <typename S>
[[gnu::noinline]] void finish_product(const TileProduct& product, const float* sums,
                                      int row_vectors) {
  const int vectors = product.gated ? 1 : kPanelVectors;
  const bool activates = !product.activation.is_identity();
  for (int row = 0; row < product.rows; ++row) {
    typename S::Floats results[kPanelVectors];
    for (int v = 0; v < kPanelVectors; ++v) {
      results[v] = S::load(sums + (row * row_vectors + v) * S::kLanes);
      if (product.factors != nullptr) results[v] *= S::load(product.factors + v * S::kLanes);
      if (product.bias != nullptr) results[v] += S::load(product.bias + v * S::kLanes);
    }
    if (product.gated) {
      results[0] = Activations<S>::gate(product.activation, results[0], results[1]);
    } else if (activates) {
      for (auto& result : results) result = Activations<S>::apply(product.activation, result);
    }
    for (int v = 0; v < vectors; ++v) {
      if (product.residual.data != nullptr) {
        results[v] += S::load(product.residual[row].data() + v * S::kLanes);
      }
      S::store(results[v], product.out[row].data() + v * S::kLanes);
    }
  }
}

// `products` differ only in their weights and results.
template <typename F, int kRows, int kPanels>
struct MultiplyPanels {
  using Element = typename F::Element;
  using Operand = typename F::Operand;

  static constexpr int kVectors = kPanels * kPanelVectors;
  static constexpr int kPacksPerChunk = kChunk / F::kPack;
  static constexpr int kPackElements = kPanelVectors * F::kLanes * F::kPack;
  static constexpr int kLinesPerPack = ceil_div(kPackElements * sizeof(Element), kCacheLine);

  [[gnu::noinline]] static void run(std::span<const TileProduct, kPanels> products) {
    const TileProduct& first = products.front();
    for (const TileProduct& product : products) {
      if (product.finishes) request_results<F>(product);
    }
    Tile<F, kRows, kVectors> tile;
    if (first.resumes) tile.load(first.partial, kVectors * F::kLanes);

    const auto* operands = reinterpret_cast<const Operand*>(first.operands);
    const auto* weights = reinterpret_cast<const Element*>(first.weights);
    const ptrdiff_t apart = products.back().weights - first.weights;
    const std::byte* upcoming = first.upcoming;
    const int request_stride =
        ceil_div(first.upcoming_bytes_per_chunk, kPacksPerChunk * kLinesPerPack);

    for (int chunk = 0; chunk < first.chunks; ++chunk) {
#pragma GCC unroll 1
      for (int pack = 0; pack < kPacksPerChunk; ++pack) {
        for (int line = 0; line < kLinesPerPack; ++line) {
          for (int panel = 0; panel < kPanels; ++panel) request(upcoming + panel * apart);
          upcoming += request_stride;
        }
        if constexpr (F::kWarmsFirstCache && kPanels == 1) warm(operands, pack, weights);
        typename Tile<F, kRows, kVectors>::Columns columns;
        for (int v = 0; v < kVectors; ++v) {
          columns[v] = weights + v / kPanelVectors * (apart / ptrdiff_t{sizeof(Element)}) +
                       v % kPanelVectors * F::kLanes * F::kPack;
        }
        tile.add(operands + pack * F::kPack, columns, 0);
        weights += kPackElements;
      }
      operands += kRows * kChunk;
    }

    tile.store(first.partial, kVectors * F::kLanes);
    for (int panel = 0; panel < kPanels && first.finishes; ++panel) {
      finish_product<F>(products[panel], first.partial + panel * kPanelVectors * F::kLanes,
                        kVectors);
    }
  }

  // A share of the next chunk's operands, and the weights a few packs on.
  [[gnu::always_inline]] static void warm(const Operand* operands, int pack,
                                          const Element* weights) {
    constexpr int kShare = kRows * F::kPack;
    constexpr int kLines = ceil_div(kShare * sizeof(Operand), kCacheLine);
    for (int line = 0; line < kLines; ++line) {
      __builtin_prefetch(operands + kRows * kChunk + pack * kShare + line * kShare / kLines);
    }
    for (int line = 0; line < kLinesPerPack; ++line) {
      __builtin_prefetch(weights + 8 * kPackElements + line * (kCacheLine / sizeof(Element)));
    }
  }
};

template <typename F, int kRows>
struct Multiply {
  static void run(const TileProduct& product) {
    MultiplyPanels<F, kRows, 1>::run(std::span<const TileProduct, 1>(&product, 1));
  }
};

template <typename F>
void multiply(const TileProduct& product) {
  run_for_rows<Multiply, F>(product);
}

template <typename F>
void multiply_pair(std::span<const TileProduct, 2> products) {
  static_assert(kMaxPairedRows == 2);
  if (products.front().rows == 1) return MultiplyPanels<F, 1, 2>::run(products);
  MultiplyPanels<F, 2, 2>::run(products);
}

}  // namespace quire::cpu::kernel
