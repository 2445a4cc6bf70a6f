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
  using Floats = typename S::Floats;
  // Copies, which the stores cannot change.
  const Matrix residual = product.residual;
  const Matrix out = product.out;
  const Activation activation = product.activation;
  const int rows = product.rows;
  Floats factors[kPanelVectors];
  Floats biases[kPanelVectors];
  for (int v = 0; v < kPanelVectors; ++v) {
    factors[v] =
        product.factors != nullptr ? S::load(product.factors + v * S::kLanes) : S::splat(1);
    biases[v] = product.bias != nullptr ? S::load(product.bias + v * S::kLanes) : S::splat(-0.F);
  }
  const auto sum = [&](int row, int v) {
    return S::load(sums + (row * row_vectors + v) * S::kLanes) * factors[v] + biases[v];
  };
  const auto put = [&](int row, int v, Floats result) {
    if (residual.data != nullptr) result += S::load(residual[row].data() + v * S::kLanes);
    S::store(result, out[row].data() + v * S::kLanes);
  };
  if (product.gated) {
    for (int row = 0; row < rows; ++row)
      put(row, 0, Activations<S>::gate(activation, sum(row, 0), sum(row, 1)));
  } else if (activation.is_identity()) {
    for (int row = 0; row < rows; ++row) {
      for (int v = 0; v < kPanelVectors; ++v) put(row, v, sum(row, v));
    }
  } else {
    for (int row = 0; row < rows; ++row) {
      for (int v = 0; v < kPanelVectors; ++v)
        put(row, v, Activations<S>::apply(activation, sum(row, v)));
    }
  }
}

// `products` differ only in their weights and results.
// If they `kShare` the requests with several other tiles, one request in each round is enough.
template <typename F, int kRows, int kPanels, bool kShare = false>
struct MultiplyPanels {
  using Element = typename F::Element;
  using Operand = typename F::Operand;

  static constexpr int kVectors = kPanels * kPanelVectors;
  static constexpr int kRoundPacks = 2;
  static constexpr int kRoundsPerChunk = kChunk / F::kPack / kRoundPacks;
  static constexpr int kPackElements = kPanelVectors * F::kLanes * F::kPack;
  static constexpr int kRequests =
      kShare ? 1 : ceil_div(kRoundPacks * kPackElements * sizeof(Element), kCacheLine);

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
        ceil_div(first.upcoming_bytes_per_chunk, kRoundsPerChunk * kRequests);

    for (int chunk = 0; chunk < first.chunks; ++chunk) {
      const Operand* next_chunk = operands + kRows * kChunk;
      const Operand* unwarmed = next_chunk;
#pragma GCC unroll 1
      for (int round = 0; round < kRoundsPerChunk; ++round) {
        for (int line = 0; line < kRequests; ++line) {
          for (int panel = 0; panel < kPanels; ++panel) request(upcoming + panel * apart);
          upcoming += request_stride;
        }
        if constexpr (F::kWarmsFirstCache && kPanels == 1) warm(unwarmed);
#pragma GCC unroll 2
        for (int pack = 0; pack < kRoundPacks; ++pack) {
          typename Tile<F, kRows, kVectors>::Columns columns;
          for (int v = 0; v < kVectors; ++v) {
            columns[v] = weights + v / kPanelVectors * (apart / ptrdiff_t{sizeof(Element)}) +
                         v % kPanelVectors * F::kLanes * F::kPack;
          }
          tile.add(operands, columns, 0);
          weights += kPackElements;
          operands += F::kPack;
        }
      }
      operands = next_chunk;
    }

    tile.store(first.partial, kVectors * F::kLanes);
    for (int panel = 0; panel < kPanels && first.finishes; ++panel) {
      finish_product<F>(products[panel], first.partial + panel * kPanelVectors * F::kLanes,
                        kVectors);
    }
  }

  // A round's share of the next chunk's operands.
  [[gnu::always_inline]] static void warm(const Operand*& operands) {
    constexpr int kCount = kRows * kRoundPacks * F::kPack;
    constexpr int kLines = ceil_div(kCount * sizeof(Operand), kCacheLine);
    for (int line = 0; line < kLines; ++line) __builtin_prefetch(operands + line * kCount / kLines);
    operands += kCount;
  }
};

template <typename F, int kRows>
struct Multiply {
  static void run(const TileProduct& product) {
    const std::span<const TileProduct, 1> products(&product, 1);
    if constexpr (kRows >= F::kTileRows - 2) {
      using Sharing = MultiplyPanels<F, kRows, 1, true>;
      if (product.upcoming_bytes_per_chunk <= Sharing::kRoundsPerChunk * kCacheLine)
        return Sharing::run(products);
    }
    MultiplyPanels<F, kRows, 1>::run(products);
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
