#include "base/minifloat.h"

#include <cmath>

#include <gtest/gtest.h>

namespace quire {
namespace {

TEST(Fp8, EveryValueIsAsItsFieldsSayAndIsTheNearestToItsNeighbourhood) {
  for (const Fp8 type : {Fp8::e4m3, Fp8::e5m2}) {
    const int bits = mantissa_bits(type);
    const int last = type == Fp8::e4m3 ? 0x7e : 0x7b;
    for (int byte = 0; byte <= last; ++byte) {
      const int exponent = byte >> bits;
      const int whole = byte % (1 << bits) + (exponent > 0 ? 1 << bits : 0);
      const float value =
          std::ldexp(static_cast<float>(whole), std::max(exponent, 1) - exponent_bias(type) - bits);
      ASSERT_EQ(from_fp8(byte, type), value);
      ASSERT_EQ(to_fp8(-value, type), byte | 0x80);
      if (byte == last) break;
      const float between = (value + from_fp8(byte + 1, type)) / 2;
      ASSERT_EQ(to_fp8(std::nextafter(between, 0.F), type), byte);
      ASSERT_EQ(to_fp8(between, type), byte + byte % 2);
      ASSERT_EQ(to_fp8(std::nextafter(between, INFINITY), type), byte + 1);
    }
    for (const float beyond : {1e6F, INFINITY, NAN}) EXPECT_EQ(to_fp8(beyond, type), last);
  }
}

}  // namespace
}  // namespace quire
