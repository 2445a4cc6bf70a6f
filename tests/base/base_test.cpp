#include <cmath>
#include <limits>

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "base/dtype.h"
#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/sha256.h"
#include "base/utf8.h"

namespace quire {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Every finite value comes back unchanged, and a midpoint goes to its even neighbour.
template <typename Half>
void expect_rounding(Half (*round)(float), uint16_t largest) {
  for (uint16_t bits = 0; bits < largest; ++bits) {
    const float low = to_float(Half{bits});
    const float middle = low + (to_float(Half{static_cast<uint16_t>(bits + 1)}) - low) / 2;
    ASSERT_EQ(round(low).bits, bits);
    ASSERT_EQ(round(-low).bits, bits | 0x8000);
    ASSERT_EQ(round(std::nextafter(middle, 0.F)).bits, bits);
    ASSERT_EQ(round(middle).bits, bits + bits % 2);
  }
  EXPECT_TRUE(std::isinf(to_float(round(std::numeric_limits<float>::max()))));
  EXPECT_TRUE(std::isnan(to_float(round(std::numeric_limits<float>::quiet_NaN()))));
}

TEST(DType, RoundsToNearestEven) {
  expect_rounding(to_bf16, 0x7f7f);
  expect_rounding(to_f16, 0x7bff);
  EXPECT_EQ(to_float(F16{0x7bff}), 65504);
  EXPECT_EQ(to_float(F16{1}), 0x1p-24);
}

TEST(Utf8, EveryCharacterRoundTrips) {
  for (char32_t c = 0; c <= 0x10ffff; ++c) {
    std::string text;
    utf8::append(text, c);
    const bool surrogate = c >= 0xd800 && c <= 0xdfff;
    ASSERT_EQ(utf8::is_valid(text), !surrogate);
    ASSERT_EQ(utf8::decode(text).code_point, surrogate ? utf8::kReplacement : c);
  }
}

TEST(Utf8, RepairsAsPythonDoes) {
  EXPECT_EQ(utf8::repair("a\xf0\x9f\xaa z\xc0\xaf\xed\xa0\x80é\xe2\x82"),
            "a\ufffd z\ufffd\ufffd\ufffd\ufffd\ufffdé\ufffd");
}

TEST(Json, KeepsKeyOrderAndTheLastOfARepeatedKey) {
  EXPECT_EQ(dump_json(parse_json(R"({"z":1,"a":[{},[],null],"z":2.5})")),
            R"({"z":2.5,"a":[{},[],null]})");
}

TEST(Json, ReadsAnObjectWithManyKeys) {
  std::string text = "{";
  for (int i = 0; i < 200000; ++i) text += fmt::format("\"{}\":{},", i, i);
  text.back() = '}';
  EXPECT_EQ(parse_json(text).back(), 199999);
}

TEST(Json, SaysWhatIsWrong) {
  EXPECT_THAT([] { parse_json("{\n\"a\" 1}"); }, ThrowsMessage<Error>(HasSubstr("line 2")));
  EXPECT_THAT([] { parse_json(std::string(100000, '[')); },
              ThrowsMessage<Error>(HasSubstr("nested")));
  EXPECT_THROW(parse_json("1e999"), Error);
}

TEST(Sha256, MatchesThePublishedVectorAndStartsAfresh) {
  Sha256 hash;
  hash.update(std::as_bytes(std::span("other"))).finish();
  EXPECT_EQ(to_hex(hash.update(std::as_bytes(std::span("abc", 3))).finish()),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Log, TextCannotForgeALineOrDriveTheTerminal) {
  testing::internal::CaptureStderr();
  log::info("{}", "a\nb\x1b[2J\u009b{}é");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("a\\nb\\x1b[2J\\x9b{}é\n"));
}

}  // namespace
}  // namespace quire
