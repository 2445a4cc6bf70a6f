#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "models/weights.h"

namespace quire::models {
namespace {

uint64_t seed_of(const WeightSpec& weight) {
  uint64_t seed = weight.view ? weight.view->start_of(0) : 0;
  for (const char c : weight.name) seed = scramble(seed ^ static_cast<unsigned char>(c));
  return seed;
}

// Of 32 bits, so that it vectorises.
uint32_t hash(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  return (x ^ (x >> 13)) * 0xc2b2ae35U;
}

// Uniform over the odd multiples of 2^-16 in (-1, 1).
float noise(uint32_t x) {
  return static_cast<float>(static_cast<int32_t>(hash(x)) >> 15 | 1) * 0x1p-16F;
}

// They lie evenly about the middle. Returns roughly how far from it.
float fill_codes(Code code, uint32_t index, std::span<uint8_t> codes) {
  const int shift = 32 - bits_of(code);
  const int middle = middle_of(code);
  for (uint8_t& one : codes) {
    const uint32_t bits = hash(index++) >> shift;
    one = code == Code::fp8 ? (bits & 0x9f) + 0x50 : bits == 0 ? middle : bits;
  }
  return code == Code::fp8 ? 56 : code == Code::fp4 ? 3 : 0.55F * static_cast<float>(middle);
}

// For one slab. Scales come out near 1, and weights near the middle code.
void fill_scales(const Scheme& scheme, uint32_t index, F16* halves, uint8_t* bytes) {
  const int groups = scheme.groups();
  const auto middle = static_cast<float>(middle_of(scheme.code));
  const auto near = [&](float centre, float spread) { return centre + spread * noise(index++); };
  const float unit = near(1, 0.25F) / 40;
  for (int i = 0; i < groups; ++i) {
    const float scale = near(1, 0.5F);
    const float least = near(scale * middle, 1);
    if (scheme.scaling == Scaling::tiny) {
      bytes[i] = to_fp8(256 * scale);
    } else if (scheme.scaling >= Scaling::nested) {
      halves[0] = to_f16(unit);
      bytes[i] = static_cast<uint8_t>(40 * scale);
    } else if (scheme.scaling != Scaling::row) {
      halves[i] = to_f16(scale);
    }
    if (scheme.scaling == Scaling::zero_point)
      bytes[i] = static_cast<uint8_t>(near(middle + 0.5F, 1.5F));
    if (scheme.scaling == Scaling::affine) halves[groups + i] = to_f16(-least);
    if (scheme.scaling == Scaling::nested && i % 3 == 1) bytes[i] = -bytes[i];
    if (scheme.scaling == Scaling::nested_affine) {
      halves[1] = to_f16(unit * middle);
      bytes[groups + i] = static_cast<uint8_t>(40 * least / middle);
    }
  }
}

class RandomWeights final : public Weights {
 public:
  explicit RandomWeights(QuantizationRule rule) : rule_(std::move(rule)) {}

  QuantizedRows read_quantized(const WeightSpec& weight, Range rows, Range columns) const override {
    const Scheme& scheme = weight.quantization->scheme;
    QuantizedRows out(scheme, rows.count, weight.columns);
    const uint64_t seed = seed_of(weight);
    for (int row = 0; row < rows.count; ++row) {
      const auto index = static_cast<uint32_t>(scramble(seed + rows.first + row));
      const float size =
          fill_codes(scheme.code, index, {out.codes(row), static_cast<size_t>(weight.columns)});
      for (int slab = 0; slab < out.slabs(); ++slab)
        fill_scales(scheme, ~index + 32 * slab, out.halves(row, slab), out.bytes(row, slab));
      out.factor(row) =
          (1 + noise(index - 1) / 4) / size / std::sqrt(static_cast<float>(weight.columns));
    }
    return std::move(out).cut(columns);
  }

  std::optional<Quantization> quantization_of(const WeightSpec& weight, Use use) const override {
    return rule_ ? rule_(weight, use) : std::nullopt;
  }

  void read(const WeightSpec& weight, int first_row, DType type,
            std::span<std::byte> out) const override {
    const float centre = weight.role == WeightSpec::Role::scale ? 1 : 0;
    const float spread = weight.role == WeightSpec::Role::matrix
                             ? std::sqrt(3.0F / static_cast<float>(weight.columns))
                             : 0.25F;
    auto index =
        static_cast<uint32_t>(seed_of(weight) + static_cast<uint64_t>(first_row) * weight.columns);
    std::array<float, 256> block;
    while (!out.empty()) {
      for (float& value : block) value = centre + spread * noise(index++);
      const size_t count = std::min(block.size(), out.size() / size_of(type));
      convert(std::as_bytes(std::span(block).first(count)), DType::f32,
              out.first(count * size_of(type)), type);
      out = out.subspan(count * size_of(type));
    }
  }

  std::optional<std::string> tied_table(const std::string& /*head*/, const std::string& embedding,
                                        bool declared) const override {
    return declared ? std::optional(embedding) : std::nullopt;
  }

  std::optional<DType> type_of(const WeightSpec& /*weight*/) const override { return std::nullopt; }

  bool has(const std::string& /*name*/) const override { return false; }
  void check(const Program& /*program*/) const override {}
  void check(const WeightSpec& /*weight*/) const override {}
  std::optional<std::vector<int64_t>> find_integers(const std::string& /*name*/) const override {
    return std::nullopt;
  }
  std::optional<float> find_scale(const std::string& /*name*/) const override {
    return std::nullopt;
  }

 private:
  QuantizationRule rule_;
};

}  // namespace

std::unique_ptr<Weights> random_weights(QuantizationRule rule) {
  return std::make_unique<RandomWeights>(std::move(rule));
}

std::unique_ptr<Weights> random_weights(const QuantizationSettings& settings) {
  return random_weights(
      [settings](const WeightSpec&, Weights::Use use) -> std::optional<Quantization> {
        using enum QuantizationSettings::Method;
        const Weights::Use least = settings.method == gguf    ? Weights::Use::table
                                   : settings.method == mxfp4 ? Weights::Use::expert
                                                              : Weights::Use::layer;
        if (settings.method == none || use < least) return std::nullopt;
        constexpr float kInputScale = 1.F / 16;  // For inputs of up to 28.
        return Quantization{settings.usual, settings.rounds_inputs,
                            settings.fixes_input_scales ? kInputScale : 0};
      });
}

}  // namespace quire::models
