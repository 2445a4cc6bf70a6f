#pragma once

#include "backends/cpu/kernels/rowwise.h"

namespace quire::cpu::kernel {

template <typename S>
void transform_head(std::span<const float> in, const HeadTransform& transform, float* out) {
  if (transform.norm.scale == nullptr && transform.cosines.empty())
    return scale<S>(in, transform.scale, out);
  std::copy_n(in.data(), transform.unnormed, out);
  normalize<S>(in.subspan(transform.unnormed), transform.norm, out + transform.unnormed);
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

// Stores up to `count` elements, `kRun` at a time, with the runs `stride` apart.
template <typename F, int kRun>
[[gnu::always_inline]] inline void scatter(typename F::Floats values, int count,
                                           typename F::Element* to, int stride) {
  typename F::Element elements[F::kLanes];
  F::store_elements(values, elements);
  const auto copy = [&](int lane) {
    std::memcpy(to + lane / kRun * stride, elements + lane, kRun * sizeof *to);
  };
  if (count >= F::kLanes) [[likely]] {
#pragma GCC unroll 16
    for (int lane = 0; lane < F::kLanes; lane += kRun) copy(lane);
  } else {
    for (int lane = 0; lane < count; lane += kRun) copy(lane);
  }
}

template <typename F>
void store_in_strip(std::span<const float> key, std::span<const float> value, int slot,
                    std::byte* strip) {
  using Element = typename F::Element;
  // A tile gives the positions that a row may not see a weight of zero, which hides only finite
  // values. Were one not finite, a later token could spoil an earlier one, and so a shared page.
  constexpr float kLargest = std::is_same_v<Element, F16> ? 65504.F : 0x1.fep127F;

  const int head_dim = static_cast<int>(key.size());
  const int value_dim = static_cast<int>(value.size());
  Element* values = reinterpret_cast<Element*>(strip) + packed_index(slot, 0, value_dim, F::kPack);
  Element* keys = reinterpret_cast<Element*>(strip) + kStrip * value_dim + slot * F::kPack;
  for (int i = 0; i < head_dim; i += F::kLanes) {
    scatter<F, F::kPack>(F::load_at(key, i), head_dim - i, keys + i * kStrip, kStrip * F::kPack);
  }
  for (int i = 0; i < value_dim; i += F::kLanes) {
    const auto part = F::min(F::max(F::load_at(value, i), F::splat(-kLargest)), F::splat(kLargest));
    scatter<F, 1>(part, value_dim - i, values + i * F::kPack, F::kPack);
  }
}

// Positions of a block. `first` starts a strip.
struct Positions {
  int first;
  int end;
};

// Turns one row of scores into the operands exp(score - top), with zeros for those of `read` that
// the row does not see.
template <typename F>
[[gnu::noinline]] void weigh_scores(const BlockAttention& block, int row, Positions read,
                                    float* scores, typename F::Operand* weights) {
  const auto [first, end] = read;
  const int rows = block.rows;
  const int hidden = block.hidden[row];
  const int visible = block.visible[row] > hidden ? block.visible[row] : first;
  Softmax& out = block.softmax[row];
  if (block.cap > 0) {
    activate<F>({scores + first, scores + visible}, Activation::capped_at(block.cap), nullptr,
                scores + first);
  }
  for (int i = first; i < hidden; ++i) scores[i] = -kInfinity;
  using Floats = typename F::Floats;
  if (const int whole = visible / F::kLanes * F::kLanes; whole < visible) {
    F::store(F::keep_first(visible - whole, F::load(scores + whole), -kInfinity), scores + whole);
  }
  Floats tops = F::splat(-kInfinity);
  for (int i = first; i < visible; i += F::kLanes) tops = F::max(F::load(scores + i), tops);
  const float top = F::max_of_lanes(tops);

  Floats sums{};
  int i = first;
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
    const Positions read{block.hidden[0] / kStrip * kStrip, block.visible[kRows - 1]};

    for (int position = read.first / kColumns * kColumns; position < read.end;
         position += kColumns) {
      score(block, position).store(&scores[0][position], kBlock);
    }
    for (int row = 0; row < kRows; ++row) {
      weigh_scores<F>(block, row, read, scores[row], weights + row * kChunk);
    }
    for (int column = 0; column < block.value_dim; column += kColumns) {
      mix(block, weights, read, column).store(block.values.data + column, block.values.stride);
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
                                         Positions read, int first_column) {
    const size_t value_dim = block.value_dim;
    Sums sums;
    for (int first = read.first; first < read.end; first += kStrip) {
      const Element* strip = values_of(block.strips[first / kStrip]);
      const Element* upcoming =
          keys_of(block, block.upcoming[first / kStrip]) + first_column * kStrip;
      typename Sums::Columns values;
      for (int v = 0; v < kVectors; ++v) {
        values[v] = strip + (first_column + v * F::kLanes) * F::kPack;
      }
      const Operand* operands = weights + F::operand_index(first, kRows);
      const int count = std::min(kStrip, read.end - first);
      int slot = 0;
#pragma GCC unroll 1
      for (; slot + F::kPack <= count; slot += F::kPack) {
        for (int v = 0; v < kVectors; v += kVectorsPerLine) {
          request(upcoming + slot * kColumns + v * F::kLanes * F::kPack);
        }
        sums.add(operands + slot, values, slot * value_dim);
      }
      if (F::kPack > 1 && slot < count) {
        sums.template add<1>(operands + slot, values, slot * value_dim);
      }
    }
    return sums;
  }

  static const Element* values_of(const std::byte* strip) {
    return reinterpret_cast<const Element*>(strip);
  }
  static const Element* keys_of(const BlockAttention& block, const std::byte* strip) {
    return values_of(strip) + kStrip * block.value_dim;
  }
};

template <typename F>
void attend(const BlockAttention& block) {
  run_for_rows<Attend, F>(block);
}

}  // namespace quire::cpu::kernel
