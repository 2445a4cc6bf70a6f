#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace quire {

enum class DType { f32, f16, bf16 };

constexpr size_t size_of(DType type) { return type == DType::f32 ? 4 : 2; }

// "float32", "float16" or "bfloat16".
std::string_view name_of(DType type);

struct Bf16 {
  uint16_t bits;
};
struct F16 {
  uint16_t bits;
};

constexpr float to_float(float value) { return value; }

constexpr float to_float(Bf16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

constexpr float to_float(F16 value) {
  const uint32_t sign = uint32_t{value.bits & 0x8000U} << 16;
  const uint32_t rest = uint32_t{value.bits & 0x7fffU} << 13;
  // The product moves the exponent's bias from 15 to 127, and normalises subnormals.
  const uint32_t finite = std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * 0x1p112F);
  return std::bit_cast<float>(sign | (rest >= 0x0f800000U ? rest | 0x7f800000U : finite));
}

// Both conversions round to nearest, ties to even.
constexpr Bf16 to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return {static_cast<uint16_t>((bits >> 16) | 0x40U)};
  return {static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16)};
}

constexpr F16 to_f16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = (bits >> 16) & 0x8000U;
  const uint32_t magnitude = bits & 0x7fffffffU;
  uint32_t half = 0;
  if (magnitude >= 0x47800000U) {  // 65536 and above, or NaN.
    half = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  } else if (magnitude < 0x38800000U) {  // Subnormal: beside 0.5, a float's last bit is 2^-24.
    half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
  } else {
    half = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  }
  return {static_cast<uint16_t>(sign | half)};
}

// Converts every element of `from` into `to`, which holds as many. Neither needs to be aligned.
void convert(std::span<const std::byte> from, DType from_type, std::span<std::byte> to,
             DType to_type);

}  // namespace quire
