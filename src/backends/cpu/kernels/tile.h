#pragma once

// The register tile at the heart of every product: the linear layers and both halves of attention.

#include "backends/cpu/kernels/simd.h"

namespace quire::cpu::kernel {

// How an instruction set multiplies with weights, keys or values of one type.
template <typename Isa, typename ElementType>
struct Format : Simd<Isa> {
  using InstructionSet = Isa;
  using Element = ElementType;
  using Floats = typename Isa::Floats;
  using Words = typename Isa::Words;

  static constexpr int kPack = std::is_same_v<Element, Bf16> ? 2 : 1;
  static constexpr bool kUsesDot = Isa::kHasDot && std::is_same_v<Element, Bf16>;
  // Whether products ask for their operands from L2. Narrower vectors have no instructions to
  // spare.
  static constexpr bool kWarmsFirstCache = sizeof(Floats) == kCacheLine && !kUsesDot;
  using Operand = std::conditional_t<kUsesDot, Bf16, float>;

  static void store_operands(Floats values, Operand* to) {
    if constexpr (kUsesDot) {
      Isa::narrow(values, to);
    } else {
      Simd<Isa>::store(values, to);
    }
  }

  // Element `part` of each of a vector of packs.
  static Floats unpack(const Element* packs, int part) {
    if constexpr (std::is_same_v<Element, Bf16>) {
      const auto pairs = Simd<Isa>::template load<Words>(packs);
      const bool low_half = (part == 0) == (std::endian::native == std::endian::little);
      return reinterpret_cast<Floats>(low_half ? pairs << 16 : pairs & 0xffff0000U);
    } else if constexpr (std::is_same_v<Element, F16>) {
      return Isa::widen(packs);
    } else {
      return Simd<Isa>::load(packs);
    }
  }

  static void store_elements(Floats values, Element* to) {
    if constexpr (std::is_same_v<Element, float>) {
      Simd<Isa>::store(values, to);
    } else if constexpr (kUsesDot || std::is_same_v<Element, F16>) {
      Isa::narrow(values, to);
    } else {
      // As to_bf16, in every lane.
      const auto bits = reinterpret_cast<Words>(values);
      const Words rounded = (bits & 0x7fffffffU) > 0x7f800000U ? bits | 0x400000U
                                                               : bits + 0x7fffU + (bits >> 16 & 1U);
      for (int lane = 0; lane < Simd<Isa>::kLanes; ++lane) to[lane].bits = rounded[lane] >> 16;
    }
  }

  // Where a tile of `rows` rows keeps its first row's operand for `depth`.
  static size_t operand_index(unsigned depth, int rows) {
    return size_t{depth / kChunk} * kChunk * rows + depth % kChunk;
  }
};

// Every loop here is unrolled, so that the sums stay in registers.
template <typename F, int kRows, int kVectors>
class Tile {
 public:
  using Floats = typename F::Floats;
  using Words = typename F::Words;
  using Element = typename F::Element;
  using Operand = typename F::Operand;
  using Columns = const Element* [kVectors];

  [[gnu::always_inline]] Tile() {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) sums_[i] = Floats{};
  }

  [[gnu::always_inline]] void load(const float* from, size_t stride) {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums_[i] = F::load(from + i / kVectors * stride + i % kVectors * F::kLanes);
    }
  }

  [[gnu::always_inline]] void store(float* to, size_t stride) const {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      F::store(sums_[i], to + i / kVectors * stride + i % kVectors * F::kLanes);
    }
  }

  // Adds the products of one pack of depth, whose elements are `offset` past each of `columns`.
  // Only the first `kParts` elements of a pack count: the rest may hold anything.
  template <int kParts = F::kPack>
  [[gnu::always_inline]] void add(const Operand* operands, const Columns& columns, size_t offset) {
    if constexpr (F::kUsesDot) {
      add_pairs(operands, columns, offset, kParts == 2 ? 0xffffffffU : 0xffffU);
    } else {
#pragma GCC unroll 2
      for (int part = 0; part < kParts; ++part) add_part(operands, columns, offset, part);
    }
  }

 private:
  [[gnu::always_inline]] void add_pairs(const Operand* operands, const Columns& columns,
                                        size_t offset, uint32_t mask) {
    Words right[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      right[v] = F::template load<Words>(columns[v] + offset) & mask;
    }
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      const Words left = Words{} + F::template load<uint32_t>(operands + i / kVectors * kChunk);
      sums_[i] = F::dot(sums_[i], left, right[i % kVectors]);
    }
  }

  [[gnu::always_inline]] void add_part(const Operand* operands, const Columns& columns,
                                       size_t offset, int part) {
    Floats right[kVectors];
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) right[v] = F::unpack(columns[v] + offset, part);
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int row = i / kVectors;
      const Operand* left = operands + row * kChunk + part;
      if constexpr (requires { F::add_product(sums_[i], left, right[0]); }) {
        // Reading the operand again takes a load, and saves an instruction. Both are scarce, above
        // all on a core that runs two threads, so half of the rows do each.
        sums_[i] = kVectors <= 2 && row % 2 == 1
                       ? F::add_product(sums_[i], left, right[i % kVectors])
                       : F::add_product(sums_[i], F::splat(*left), right[i % kVectors]);
      } else if constexpr (requires { F::add_in_place(sums_[i], right[0], right[0]); }) {
        F::add_in_place(sums_[i], F::splat(*left), right[i % kVectors]);
      } else {
        sums_[i] = F::fma(F::splat(*left), right[i % kVectors], sums_[i]);
      }
    }
  }

  Floats sums_[kRows * kVectors];
};

// Calls Kernel<F, rows>::run(job).
template <template <typename, int> typename Kernel, typename F, int kRows = F::kTileRows,
          typename Job>
void run_for_rows(const Job& job) {
  if constexpr (kRows > 1) {
    if (job.rows < kRows) return run_for_rows<Kernel, F, kRows - 1>(job);
  }
  Kernel<F, kRows>::run(job);
}

}  // namespace quire::cpu::kernel
