#include "server/pooling/vector_format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <vector>

#include <openssl/evp.h>

#include "base/dtype.h"

namespace quire::server::pooling {
namespace {

static_assert(std::endian::native == std::endian::little);

// Rounds to nearest, ties to even, and stops at `largest`, the code of the largest finite number.
uint8_t to_fp8(float value, int fraction_bits, int largest) {
  const int bias = (1 << (6 - fraction_bits)) - 1;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const auto steps = std::lrint(std::ldexp(std::abs(value), fraction_bits - exponent));
  const int code = ((exponent + bias - 1) << fraction_bits) + static_cast<int>(steps);
  return static_cast<uint8_t>(std::min(code, largest) | (std::signbit(value) ? 0x80 : 0));
}

std::vector<uint8_t> pack(std::span<const float> values, const std::string& type, bool big_endian) {
  if (type.starts_with("fp8")) {
    const bool precise = type == "fp8_e4m3";
    std::vector<uint8_t> bytes(values.size());
    std::ranges::transform(values, bytes.begin(), [&](float value) {
      return precise ? to_fp8(value, 3, 0x7e) : to_fp8(value, 2, 0x7b);
    });
    return bytes;
  }
  const DType to = type == "float32" ? DType::f32 : type == "float16" ? DType::f16 : DType::bf16;
  std::vector<uint8_t> bytes(values.size() * size_of(to));
  convert(std::as_bytes(values), DType::f32, std::as_writable_bytes(std::span(bytes)), to);
  for (size_t i = 0; big_endian && i < bytes.size(); i += size_of(to)) {
    std::ranges::reverse(std::span(bytes).subspan(i, size_of(to)));
  }
  return bytes;
}

void write_base64(JsonWriter& json, std::span<const uint8_t> bytes) {
  std::string quoted((bytes.size() + 2) / 3 * 4 + 2, '"');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(quoted.data() + 1), bytes.data(),
                  static_cast<int>(bytes.size()));
  quoted.back() = '"';  // In place of the NUL that ends it.
  json.literal(quoted);
}

}  // namespace

void write_floats(JsonWriter& json, std::span<const float> values) {
  json.array([&] {
    for (const float value : values) {
      if (value == std::trunc(value)) {
        json.value(double{value});  // It gets a fraction, so that no client reads an integer.
        continue;
      }
      std::array<char, 32> text;
      json.literal({text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr});
    }
  });
}

Fields VectorFormat::fields() {
  return {
      field("encoding_format", encoding, kind::one_of({"float", "base64"}),
            "A list of numbers, or their bytes in Base64.")
          .defaults_to("\"float\""),
      field("embed_dtype", type,
            kind::one_of({"float32", "float16", "bfloat16", "fp8_e4m3", "fp8_e5m2"}),
            "The type of the numbers in Base64.")
          .defaults_to("\"float32\""),
      field("endianness", byte_order, kind::one_of({"native", "little", "big"}),
            "Their byte order. Native is little.")
          .defaults_to("\"native\""),
  };
}

void VectorFormat::write(JsonWriter& json, std::span<const float> values) const {
  if (encoding == "float") return write_floats(json, values);
  write_base64(json, pack(values, type, byte_order == "big"));
}

void VectorFormat::write_rows(JsonWriter& json, std::span<const float> values, size_t width) const {
  if (encoding != "float") return write(json, values);
  json.array([&] {
    for (size_t i = 0; i < values.size(); i += width) write_floats(json, values.subspan(i, width));
  });
}

}  // namespace quire::server::pooling
