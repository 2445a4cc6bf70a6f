#pragma once

// Reading a quantized panel.

#include "backends/cpu/kernels/simd.h"

namespace quire::cpu::kernel {

// Calls `body.operator()<kCode>()`.
template <typename S, typename Body>
[[gnu::always_inline]] inline void with_code(Code code, const Body& body) {
  switch (code) {
    case Code::int4:
      return body.template operator()<Code::int4>();
    case Code::int5:
      return body.template operator()<Code::int5>();
    case Code::int6:
      return body.template operator()<Code::int6>();
    case Code::int8:
      return body.template operator()<Code::int8>();
    case Code::fp4:
      return body.template operator()<Code::fp4>();
    case Code::fp8:
      return body.template operator()<Code::fp8>();
  }
}

// One vector of columns, in one slab.
template <typename S, Code kCode>
class SlabVector {
 public:
  using Floats = typename S::Floats;
  using Ints = typename S::Ints;
  using Words = typename S::Words;

  static constexpr int kBits = bits_of(kCode);
  static constexpr int kColumns = kPanelVectors * S::kLanes;
  static constexpr size_t kChunkBytes = size_t{kColumns} * kChunk * kBits / 8;
  // Fp4 is read as an integer too: twice its value, from this zero on.
  static constexpr int kZero = kCode == Code::fp4 ? 12 : middle_of(kCode);
  static constexpr int kMost = kCode == Code::fp4 ? 24 : (1 << kBits) - 1;

  // A weight is scale * code + offset.
  struct Lines {
    Floats scale;
    Floats offset;
  };

  SlabVector(const Scheme& scheme, const std::byte* slab, int vector)
      : scheme_(scheme),
        halves_(reinterpret_cast<const F16*>(slab) + vector * S::kLanes),
        bytes_(slab + sizeof(F16) * kColumns * scheme.halves() + vector * S::kLanes),
        words_(slab + slab_header_bytes(scheme, kColumns) + vector * kBits * sizeof(Words)) {}

  // Undoes `squeezed`.
  [[gnu::always_inline]] Words quad(int chunk, int index) const {
    const auto word = [&](int i) {
      return S::template load<Words>(words_ + chunk * kChunkBytes + i * sizeof(Words));
    };
    if constexpr (kBits == 8) return word(index);
    const Words low = word(index % 4) >> index / 4 * 4 & 0x0f0f0f0fU;
    if constexpr (kCode == Code::fp4) return S::look_up(kFp4Table, low);
    if constexpr (kBits == 4) return low;
    const int place = index * (kBits - 4);
    const Words high = word(4 + place / 8);
    return low | ((place % 8 <= 4 ? high << (4 - place % 8) : high >> (place % 8 - 4)) &
                  (kBits == 5 ? 0x10101010U : 0x30303030U));
  }

  // As Scheme::line, for codes from which `taken` has been taken off.
  [[gnu::always_inline]] Lines lines(int column, int taken = 0) const {
    const int group = scheme_.group_of(column);
    const int second = scheme_.groups() + group;
    const auto less = static_cast<float>(taken - kZero);
    Floats scale = S::splat(1);
    switch (scheme_.scaling) {
      case Scaling::row:
        break;
      case Scaling::group:
        scale = half(group);
        break;
      case Scaling::zero_point:
        return {half(group), half(group) * (static_cast<float>(taken) - floats(byte(group)))};
      case Scaling::affine:
        return {half(group),
                S::fma(half(group), S::splat(static_cast<float>(taken)), half(second))};
      case Scaling::tiny:
        scale = from_e4m3(byte(group)) * 0x1p-8F;
        break;
      case Scaling::nested:
        scale = half(0) * floats(byte(group) << 24 >> 24);
        break;
      case Scaling::nested_affine:
        scale = half(0) * floats(byte(group));
        return {scale, scale * static_cast<float>(taken) - half(1) * floats(byte(second))};
    }
    if constexpr (kCode == Code::fp4) scale *= 0.5F;
    return {scale, scale * less};
  }

  static Floats floats(Ints values) { return __builtin_convertvector(values, Floats); }

  // Of the low byte of each lane. It never makes a subnormal float, which would be slow.
  static Floats from_e4m3(Ints bytes) {
    const auto size = reinterpret_cast<Floats>(((bytes & 0x7f) << 20) + (120 << 23));
    const Floats exact = S::min(size, S::fma(size, S::splat(2), S::splat(-0x1p-6F)));
    return reinterpret_cast<Floats>(reinterpret_cast<Words>(exact) |
                                    (reinterpret_cast<Words>(bytes) << 24 & 0x80000000U));
  }

 private:
  static constexpr uint64_t kFp4Table[2] = {0x181412100f0e0d0c, 0x00040608090a0b0c};

  Floats half(int index) const { return S::widen(halves_ + index * kColumns); }
  Ints byte(int index) const { return S::widen_bytes(bytes_ + index * kColumns); }

  const Scheme& scheme_;
  const F16* halves_;
  const std::byte* bytes_;
  const std::byte* words_;
};

// Asks for the memory that goes with one chunk of a product.
template <typename S>
[[gnu::always_inline]] inline void request_upcoming(const TileProduct& product, int chunk) {
  const int bytes = product.upcoming_bytes_per_chunk;
  for (int i = 0; i < bytes; i += kCacheLine) request(product.upcoming + chunk * bytes + i);
}

}  // namespace quire::cpu::kernel
