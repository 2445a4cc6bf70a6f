#include <algorithm>
#include <array>
#include <cmath>

#include "models/weights.h"

namespace quire::models {
namespace {

uint64_t seed_of(const WeightSpec& weight) {
  uint64_t seed = weight.view ? weight.view->start_of(0) : 0;
  for (const char c : weight.name) seed = scramble(seed ^ static_cast<unsigned char>(c));
  return seed;
}

// Uniform over the odd multiples of 2^-16 in (-1, 1). A 32-bit hash, so that it vectorises.
float noise(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bU;
  x = (x ^ (x >> 13)) * 0xc2b2ae35U;
  return static_cast<float>(static_cast<int32_t>(x) >> 15 | 1) * 0x1p-16F;
}

class RandomWeights final : public Weights {
 public:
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
};

}  // namespace

std::unique_ptr<Weights> random_weights() { return std::make_unique<RandomWeights>(); }

}  // namespace quire::models
