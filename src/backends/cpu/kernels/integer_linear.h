#pragma once

// Products of quantized weights with activations that are rounded to bytes, with a scale for each
// chunk. A chunk's sum is exact, and the chunks are added in order.

#include "backends/cpu/kernels/codes.h"
#include "backends/cpu/kernels/linear.h"
#include "backends/cpu/kernels/rowwise.h"

namespace quire::cpu::kernel {

template <typename S>
void round_row(std::span<const float> in, RowNorm norm, int row, int rows, std::byte* tile) {
  using Floats = typename S::Floats;
  constexpr int kVectors = kChunk / S::kLanes;
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a whole number in the low bits.
  const NormalizedRow<S> source(in, norm);
  auto* chunk = reinterpret_cast<RoundedChunk*>(tile) + row;
  for (ptrdiff_t first = 0; first < std::ssize(in); first += kChunk, chunk += rows) {
    Floats values[kVectors];
    Floats sizes{};
    for (int v = 0; v < kVectors; ++v) {
      values[v] = source.load_at(first + v * S::kLanes);
      sizes = S::max(S::max(values[v], -values[v]), sizes);
    }
    const float largest = std::max(S::max_of_lanes(sizes), 0x1p-100F);
    const float inverse = 127 / largest;
    // What is not finite stays so in the sums, and thus in the results.
    Floats sums[2] = {};
    for (int v = 0; v < kVectors; ++v) {
      const Floats rounded = values[v] * inverse + kRounder;
      S::narrow_bytes(reinterpret_cast<typename S::Ints>(rounded), chunk->codes + v * S::kLanes);
      sums[2 * v / kVectors] += rounded - kRounder;
    }
    chunk->scale = largest * (1.F / 127);
    for (int half = 0; half < 2; ++half)
      chunk->half_sums[half] = chunk->scale * S::sum_of_lanes(sums[half]);
    chunk->sum = chunk->half_sums[0] + chunk->half_sums[1];
  }
}

// The sums stay in memory, so that the registers hold a chunk of weights for all the rows.
template <typename S, Code kCode>
struct MultiplyIntegers {
  using Slab = SlabVector<S, kCode>;
  using Words = typename S::Words;

  static constexpr int kParts = has_fine_groups(kCode) ? 2 : 1;  // Of a chunk.
  static constexpr int kQuads = kChunk / 4 / kParts;
  static constexpr int kTaken = kCode == Code::int8 ? S::kByteZero : 0;

  [[gnu::noinline]] static void run(const TileProduct& product) {
    if (product.finishes) request_results<S>(product);
    if (!product.resumes) std::fill_n(product.partial, product.rows * Slab::kColumns, 0.F);
    const Scheme scheme = *product.scheme;
    const size_t stride = slab_bytes(scheme, Slab::kColumns);
    const auto* operands = reinterpret_cast<const RoundedChunk*>(product.operands);
    const int rows = product.rows;
    const std::byte* weights = product.weights;
    for (int first = 0; first < product.chunks; first += kSlabChunks, weights += stride) {
      const Slab slabs[kPanelVectors] = {{scheme, weights, 0}, {scheme, weights, 1}};
      for (int chunk = 0; chunk < std::min(kSlabChunks, product.chunks - first);
           ++chunk, operands += rows) {
        request_upcoming<S>(product, first + chunk);
#pragma GCC unroll 2
        for (int v = 0; v < kPanelVectors; ++v)
          add(slabs[v], chunk, {operands, size_t(rows)}, product.partial + v * S::kLanes);
      }
    }
    if (product.finishes) finish_product<S>(product, product.partial, kPanelVectors);
  }

  [[gnu::always_inline]] static void add(const Slab& slab, int chunk,
                                         std::span<const RoundedChunk> rows, float* sums) {
    Words codes[kParts][kQuads];
    typename Slab::Lines lines[kParts];
#pragma GCC unroll 8
    for (int i = 0; i < kParts * kQuads; ++i)
      codes[i / kQuads][i % kQuads] = slab.quad(chunk, i) ^ uint32_t { kTaken } * 0x01010101U;
#pragma GCC unroll 2
    for (int part = 0; part < kParts; ++part)
      lines[part] = slab.lines(chunk * kChunk + part * kChunk / 2, kTaken);

    for (const RoundedChunk& row : rows) {
      auto sum = S::load(sums);
#pragma GCC unroll 2
      for (int part = 0; part < kParts; ++part) {
        Words inputs[kQuads];
#pragma GCC unroll 8
        for (int i = 0; i < kQuads; ++i)
          inputs[i] = Words{} + S::template load<uint32_t>(row.codes + 4 * (part * kQuads + i));
        const auto dot = Slab::floats(S::template dot_bytes<Slab::kMost>(codes[part], inputs));
        sum =
            S::fma(lines[part].offset, S::splat(kParts == 1 ? row.sum : row.half_sums[part]), sum);
        sum = S::fma(dot, lines[part].scale * row.scale, sum);
      }
      S::store(sum, sums);
      sums += Slab::kColumns;
    }
  }
};

template <typename S>
void multiply_integers(const TileProduct& product) {
  with_code<S>(product.scheme->code, [&]<Code kCode>() {
    if constexpr (kCode != Code::fp8) MultiplyIntegers<S, kCode>::run(product);
  });
}

template <typename S>
Multiplier integer_multiplier() {
  return {sizeof(RoundedChunk), round_row<S>, multiply_integers<S>, nullptr};
}

}  // namespace quire::cpu::kernel
