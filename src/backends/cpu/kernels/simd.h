#pragma once

// Vector arithmetic on the compiler's vector types. An instruction set, `Isa`, provides:
//   Floats, Ints, Words   vectors of float, int32_t and uint32_t
//   kTileRows             how many rows of two accumulators fit the registers
//   fma(a, b, c)          a * b + c
//   widen(const F16*)     a vector of floats
//   narrow(Floats, F16*)  the reverse
//   widen_bytes(from)     a vector of Ints, from bytes with no sign
//   narrow_bytes(Ints, to)  the low byte of each lane
//   any(Ints)             whether a comparison held in any lane
//   kHasDot               if true, also dot(sums, Words, Words) and narrow(Floats, Bf16*)
//   kByteZero             what `dot_bytes` needs taken off codes of 8 bits: 0, or 128
//   dot_bytes<kMost>(codes, inputs)
//                         for each lane, the sum of the products of its bytes in two arrays of
//                         Words. Codes are up to kMost, and inputs are signed and not -128
//   add_product(sum, left, right)
//                         optional: `fma` for a tile, where `left` may also point at a float
//   look_up(table, codes) for each byte below 16, that byte of a table of two 64-bit halves

#include "backends/cpu/kernels/kernels.h"

namespace quire::cpu::kernel {

template <typename Isa>
struct Simd : Isa {
  using Floats = typename Isa::Floats;
  using Ints = typename Isa::Ints;
  using Words = typename Isa::Words;
  using Isa::fma;

  static constexpr int kLanes = sizeof(Floats) / sizeof(float);

  static Floats splat(float value) { return value - Floats{}; }

  template <typename Vector = Floats>
  static Vector load(const void* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof vector);
    return vector;
  }

  static void store(Floats vector, float* to) { std::memcpy(to, &vector, sizeof vector); }

  // These two touch no more than `count` floats.
  static Floats load_up_to(ptrdiff_t count, const float* from, float filler = 0) {
    if (count >= kLanes) [[likely]] {
      return load(from);
    }
    float lanes[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane < count ? from[lane] : filler;
    return load(lanes);
  }

  static void store_up_to(ptrdiff_t count, Floats vector, float* to) {
    if (count >= kLanes) [[likely]] {
      return store(vector, to);
    }
    float lanes[kLanes];
    store(vector, lanes);
    std::memcpy(to, lanes, count * sizeof(float));
  }

  // The vector at `index`, filled up past the end of `values`.
  static Floats load_at(std::span<const float> values, ptrdiff_t index, float filler = 0) {
    return load_up_to(std::ssize(values) - index, values.data() + index, filler);
  }

  static Floats keep_first(int count, Floats vector, float filler) {
    return lane_numbers(Lanes{}) < count ? vector : splat(filler);
  }

  // Both give `other` if `vector` is NaN.
  static Floats max(Floats vector, Floats other) { return vector > other ? vector : other; }
  static Floats min(Floats vector, Floats other) { return vector < other ? vector : other; }

  template <int kDistance = kLanes / 2>
  static float sum_of_lanes(Floats vector) {
    if constexpr (kDistance == 0) {
      return vector[0];
    } else {
      return sum_of_lanes<kDistance / 2>(vector + swap_lanes<kDistance>(vector, Lanes{}));
    }
  }

  template <int kDistance = kLanes / 2>
  static float max_of_lanes(Floats vector) {
    if constexpr (kDistance == 0) {
      return vector[0];
    } else {
      return max_of_lanes<kDistance / 2>(max(vector, swap_lanes<kDistance>(vector, Lanes{})));
    }
  }

  // For x <= 0, to within a few units in the last place. What would be subnormal is 0.
  static Floats exp(Floats x) {
    // Adding this rounds to a whole number, and leaves that in the low bits with a float's bias.
    constexpr float kRounder = 0x1.8p23F + 127;
    constexpr float kLog2OfE = 0x1.715476p0F;
    constexpr float kLn2High = 0x1.62e4p-1F;
    constexpr float kLn2Low = 0x1.7f7d1cp-20F;
    constexpr float kSeries[] = {1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};

    const Floats rounded = fma(x, splat(kLog2OfE), splat(kRounder));
    const Floats twos = rounded - kRounder;
    const Floats rest = fma(twos, splat(-kLn2Low), fma(twos, splat(-kLn2High), x));
    Floats series = splat(1.F / 720);
    for (const float coefficient : kSeries) series = fma(series, rest, splat(coefficient));
    const auto power = reinterpret_cast<Floats>(reinterpret_cast<Words>(rounded) << 23);
    return x < -87.F ? Floats{} : series * power;
  }

 private:
  using Lanes = std::make_integer_sequence<int, kLanes>;

  template <int... kLane>
  static Ints lane_numbers(std::integer_sequence<int, kLane...>) {
    return Ints{kLane...};
  }

  template <int kDistance, int... kLane>
  static Floats swap_lanes(Floats vector, std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(vector, vector, (kLane ^ kDistance)...);
  }
};

}  // namespace quire::cpu::kernel
