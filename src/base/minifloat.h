#pragma once

// Floats of 8 and of 4 bits.

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/dtype.h"

namespace quire {

// Named by the bits of their exponent and of their mantissa.
enum class Fp8 { e4m3, e5m2 };

constexpr int mantissa_bits(Fp8 type) { return type == Fp8::e4m3 ? 3 : 2; }
constexpr int exponent_bias(Fp8 type) { return type == Fp8::e4m3 ? 7 : 15; }
constexpr float largest_of(Fp8 type) { return type == Fp8::e4m3 ? 448 : 57344; }

// Only for finite values.
constexpr float from_fp8(uint8_t byte, Fp8 type = Fp8::e4m3) {
  const auto bits =
      static_cast<uint16_t>((byte & 0x80) << 8 | (byte & 0x7f) << (10 - mantissa_bits(type)));
  return to_float(F16{bits}) * static_cast<float>(1 << (15 - exponent_bias(type)));
}

// The nearest finite value, with ties to even. NaN becomes the largest.
constexpr uint8_t to_fp8(float value, Fp8 type = Fp8::e4m3) {
  const uint32_t dropped = 23 - mantissa_bits(type);
  const uint32_t rebias = 127 - exponent_bias(type);
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t size = std::min(bits & 0x7fffffffU, std::bit_cast<uint32_t>(largest_of(type)));
  // The last bit of this float is worth as much as that of a subnormal.
  const uint32_t anchor = (rebias + 1 + dropped) << 23;
  const uint32_t subnormal =
      std::bit_cast<uint32_t>(std::bit_cast<float>(size) + std::bit_cast<float>(anchor)) - anchor;
  const uint32_t normal =
      (size - (rebias << 23) + (1U << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
  return static_cast<uint8_t>((bits >> 24 & 0x80) |
                              (size < (rebias + 1) << 23 ? subnormal : normal));
}

// Twice the value of an E2M1 float, which is a whole number.
constexpr int doubled_fp4(uint8_t code) {
  const int size = static_cast<int>(0xc8643210U >> 4 * (code & 7) & 15);
  return (code & 8) != 0 ? -size : size;
}

}  // namespace quire
