#pragma once

#include "backends/cpu/kernels/rowwise.h"

namespace quire::cpu::kernel {

template <typename S>
void transform_head(std::span<const float> in, const HeadTransform& transform, float* out) {
  normalize<S>(in, transform.norm, out);
  const ptrdiff_t pairs = std::ssize(transform.cosines);
  for (ptrdiff_t i = 0; i < pairs; i += S::kLanes) {
    const auto cosine = S::load_at(transform.cosines, i);
    const auto sine = S::load_at(transform.sines, i);
    const auto first = S::load_up_to(pairs - i, out + i);
    const auto second = S::load_up_to(pairs - i, out + pairs + i);
    S::store_up_to(pairs - i, first * cosine - second * sine, out + i);
    S::store_up_to(pairs - i, second * cosine + first * sine, out + pairs + i);
  }
  scale<S>({out, in.size()}, transform.scale, out);
}

template <typename F>
void store_in_strip(std::span<const float> key, const float* value, int slot, std::byte* strip) {
  using Element = typename F::Element;
  // A tile gives the positions that a row may not see a weight of zero, which hides only finite
  // values. Were one not finite, a later token could spoil an earlier one, and so a shared page.
  constexpr float kLargest = std::is_same_v<Element, F16> ? 65504.F : 0x1.fep127F;

  const int head_dim = static_cast<int>(key.size());
  Element* values = reinterpret_cast<Element*>(strip) + packed_index(slot, 0, head_dim, F::kPack);
  Element* keys = reinterpret_cast<Element*>(strip) + kStrip * head_dim + slot * F::kPack;
  for (int i = 0; i < head_dim; i += F::kLanes) {
    const int count = std::min(F::kLanes, head_dim - i);
    const auto finite =
        F::min(F::max(F::load_up_to(count, value + i), F::splat(-kLargest)), F::splat(kLargest));
    Element key_part[F::kLanes];
    Element value_part[F::kLanes];
    F::store_elements(F::load_at(key, i), key_part);
    F::store_elements(finite, value_part);
    for (int lane = 0; lane < count; lane += F::kPack) {
      std::memcpy(keys + (i + lane) * kStrip, key_part + lane, F::kPack * sizeof(Element));
    }
    for (int lane = 0; lane < count; ++lane) values[(i + lane) * F::kPack] = value_part[lane];
  }
}

// Turns one row of scores into the operands exp(score - top), with zeros from `visible` to `end`.
template <typename F>
[[gnu::noinline]] void weigh_scores(float* scores, int visible, int end, int rows,
                                    typename F::Operand* weights, Softmax& out) {
  using Floats = typename F::Floats;
  if (const int whole = visible / F::kLanes * F::kLanes; whole < visible) {
    F::store(F::keep_first(visible - whole, F::load(scores + whole), -kInfinity), scores + whole);
  }
  Floats tops = F::splat(-kInfinity);
  for (int i = 0; i < visible; i += F::kLanes) tops = F::max(F::load(scores + i), tops);
  const float top = F::max_of_lanes(tops);

  Floats sums{};
  int i = 0;
  for (; i < visible; i += F::kLanes) {
    const Floats weight = F::exp(F::load(scores + i) - top);
    sums += weight;
    F::store_operands(weight, weights + F::operand_index(i, rows));
  }
  for (; i < end; i += F::kLanes) F::store_operands(Floats{}, weights + F::operand_index(i, rows));
  out.top_score = top;
  out.weight = F::sum_of_lanes(sums);
}

template <typename F, int kRows>
struct Attend {
  using Element = typename F::Element;
  using Operand = typename F::Operand;

  // A few rows need more columns to keep the multipliers busy.
  static constexpr int kVectors = kRows <= F::kTileRows / 3 ? 4 : 2;
  static constexpr int kColumns = kVectors * F::kLanes;
  static constexpr int kVectorsPerLine = kCacheLine / (F::kLanes * F::kPack * sizeof(Element));
  using Sums = Tile<F, kRows, kVectors>;

  [[gnu::noinline]] static void run(const BlockAttention& block) {
    alignas(kCacheLine) float scores[kRows][kBlock];
    alignas(kCacheLine) Operand weights[kRows * kBlock];
    const int end = block.visible[kRows - 1];

    for (int position = 0; position < end; position += kColumns) {
      score(block, position).store(&scores[0][position], kBlock);
    }
    for (int row = 0; row < kRows; ++row) {
      weigh_scores<F>(scores[row], block.visible[row], end, kRows, weights + row * kChunk,
                      block.softmax[row]);
    }
    for (int column = 0; column < block.head_dim; column += kColumns) {
      mix(block, weights, end, column).store(block.values.data + column, block.values.stride);
    }
  }

  // Queries times keys, while the values of the same positions are requested.
  [[gnu::always_inline]] static Sums score(const BlockAttention& block, int first_position) {
    typename Sums::Columns keys;
    for (int v = 0; v < kVectors; ++v) {
      const int position = first_position + v * F::kLanes;
      keys[v] = keys_of(block, block.strips[position / kStrip]) + position % kStrip * F::kPack;
    }
    const auto* queries = reinterpret_cast<const Operand*>(block.queries);
    Sums sums;
#pragma GCC unroll 1
    for (int depth = 0; depth < block.head_dim; depth += F::kPack) {
      for (int v = 0; v < kVectors; v += kVectorsPerLine) {
        request(keys[v] + (depth - block.head_dim) * kStrip);
      }
      sums.add(queries + F::operand_index(depth, kRows), keys, depth * kStrip);
    }
    return sums;
  }

  // Weights times values, while the upcoming keys are requested.
  [[gnu::always_inline]] static Sums mix(const BlockAttention& block, const Operand* weights,
                                         int end, int first_column) {
    const size_t head_dim = block.head_dim;
    Sums sums;
    for (int first = 0; first < end; first += kStrip) {
      const Element* strip = values_of(block.strips[first / kStrip]);
      const Element* upcoming =
          keys_of(block, block.upcoming[first / kStrip]) + first_column * kStrip;
      typename Sums::Columns values;
      for (int v = 0; v < kVectors; ++v) {
        values[v] = strip + (first_column + v * F::kLanes) * F::kPack;
      }
      const Operand* operands = weights + F::operand_index(first, kRows);
      const int count = std::min(kStrip, end - first);
      int slot = 0;
#pragma GCC unroll 1
      for (; slot + F::kPack <= count; slot += F::kPack) {
        for (int v = 0; v < kVectors; v += kVectorsPerLine) {
          request(upcoming + slot * kColumns + v * F::kLanes * F::kPack);
        }
        sums.add(operands + slot, values, slot * head_dim);
      }
      if (F::kPack > 1 && slot < count) {
        sums.template add<1>(operands + slot, values, slot * head_dim);
      }
    }
    return sums;
  }

  static const Element* values_of(const std::byte* strip) {
    return reinterpret_cast<const Element*>(strip);
  }
  static const Element* keys_of(const BlockAttention& block, const std::byte* strip) {
    return values_of(strip) + kStrip * block.head_dim;
  }
};

template <typename F>
void attend(const BlockAttention& block) {
  run_for_rows<Attend, F>(block);
}

}  // namespace quire::cpu::kernel
