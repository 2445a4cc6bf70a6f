#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "models/forwarded_weights.h"

namespace quire::models {
namespace {

// By their bits, which vectorises, and lets NaN win.
float largest_size(std::span<const float> values) {
  uint32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<uint32_t>(value) & 0x7fffffffU);
  return std::bit_cast<float>(largest);
}

void encode(Code code, std::span<const float> values, float scale, uint8_t* __restrict codes) {
  // Adding this rounds to a whole number, and leaves that in the low bits, plus 128.
  constexpr float kRounder = 0x1.8p23F + 128;
  if (code == Code::fp8) {
    for (size_t i = 0; i < values.size(); ++i) codes[i] = to_fp8(values[i] / scale);
  } else {
    for (size_t i = 0; i < values.size(); ++i)
      codes[i] = static_cast<uint8_t>(std::bit_cast<uint32_t>(values[i] / scale + kRounder));
  }
}

class ConvertedWeights final : public ForwardedWeights {
 public:
  ConvertedWeights(std::unique_ptr<Weights> plain, Code code)
      : ForwardedWeights(std::move(plain)), code_(code) {}

  std::optional<Quantization> quantization_of(const WeightSpec& /*weight*/,
                                              Use use) const override {
    if (use == Use::table) return std::nullopt;
    return Quantization{.scheme = {code_}, .rounds_inputs = true};
  }

  // A row's scale depends on all its columns, so all are read.
  QuantizedRows read_quantized(const WeightSpec& weight, Range rows, Range columns) const override {
    constexpr int kRowsAtOnce = 8;
    const size_t width = weight.columns;
    QuantizedRows out({code_}, rows.count, weight.columns);
    std::vector<float> plain;
    for (int row = 0; row < rows.count; ++row) {
      if (row % kRowsAtOnce == 0) {
        plain.resize(std::min(kRowsAtOnce, rows.count - row) * width);
        read(weight, rows.first + row, DType::f32, std::as_writable_bytes(std::span(plain)));
      }
      const std::span values = std::span(plain).subspan(row % kRowsAtOnce * width, width);
      const float largest = largest_size(values);
      if (!std::isfinite(largest))
        throw Error("{} holds {}, which cannot be quantized", weight.name, largest);
      out.factor(row) =
          std::max(largest, 0x1p-100F) / (code_ == Code::fp8 ? largest_of(Fp8::e4m3) : 127);
      encode(code_, values, out.factor(row), out.codes(row));
    }
    return std::move(out).cut(columns);
  }

 private:
  Code code_;
};

}  // namespace

std::unique_ptr<Weights> converted_weights(std::unique_ptr<Weights> plain, Code code) {
  return std::make_unique<ConvertedWeights>(std::move(plain), code);
}

}  // namespace quire::models
