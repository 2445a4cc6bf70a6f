#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace quire::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Config find_block(const Config& config) {
  const char* key = config.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  return config.find<Config>(key).value_or(Config::parse("{}"));
}

// In fp32 at each stage, as in training: far along a context, the last bit shows in the angle.
std::vector<float> geometric_frequencies(double base, int head_dim) {
  std::vector<float> frequencies;
  for (int i = 0; i < head_dim; i += 2) {
    const float exponent = static_cast<float>(i) / static_cast<float>(head_dim);
    frequencies.push_back(1 / std::pow(static_cast<float>(base), exponent));
  }
  return frequencies;
}

// Every scaling slows some frequencies by a factor. `share` is how much of that one gets.
float slowed(float frequency, double factor, double share) {
  return static_cast<float>(
      std::lerp(double{frequency}, frequency / factor, std::clamp(share, 0., 1.)));
}

int stretched(int context, double factor) {
  return static_cast<int>(std::clamp(context * factor, 1.0, 0x1p30));
}

void scale_linear(Rope& rope, const Config& block) {
  const double factor = block.positive("factor");
  for (float& frequency : rope.spec.frequencies) frequency = slowed(frequency, factor, 1);
  rope.context = stretched(rope.context, factor);
}

// Frequencies that made few turns over the original context are slowed, and fast ones are kept.
void scale_llama3(Rope& rope, const Config& block, int original_context) {
  const double factor = block.positive("factor");
  const double few = block.positive("low_freq_factor");
  const double many = block.positive("high_freq_factor");
  if (many < few) block.refuse("high_freq_factor", "it cannot be below low_freq_factor");
  for (float& frequency : rope.spec.frequencies) {
    const double turns = original_context * double{frequency} / kTurn;
    frequency = slowed(frequency, factor, turns >= many ? 0 : (many - turns) / (many - few));
  }
}

double yarn_attention_factor(const Config& block, double factor) {
  if (block.has("attention_factor")) return block.positive("attention_factor");
  const auto growth = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(factor, 1.));
  };
  const double mscale = block.find<double>("mscale").value_or(0);
  const double mscale_all = block.find<double>("mscale_all_dim").value_or(0);
  const double usual =
      mscale != 0 && mscale_all != 0 ? growth(mscale) / growth(mscale_all) : growth(1);
  // transformers passes over `attn_factor`, but checkpoints that have it were trained with it.
  return usual * block.positive("attn_factor", 1);
}

// YaRN (Peng et al., 2023): like Llama 3's rule, but the ramp is linear in the frequency's index.
void scale_yarn(Rope& rope, const Config& block, int original_context, double base) {
  if (block.find<double>("extrapolation_factor").value_or(1) != 1) {
    block.refuse("extrapolation_factor", "only 1 is supported");
  }
  if (!block.find<bool>("apply_yarn_scaling").value_or(true)) {
    block.refuse("apply_yarn_scaling", "only true is supported");
  }
  std::vector<float>& frequencies = rope.spec.frequencies;
  const auto pairs = static_cast<double>(frequencies.size());
  const double factor = block.positive("factor", 1.0 * rope.context / original_context);
  const auto index_making = [&](double turns) {
    return pairs * std::log(original_context / (turns * kTurn)) / std::log(base);
  };
  double first = index_making(block.positive("beta_fast", 32));
  double last = index_making(block.positive("beta_slow", 1));
  if (block.find<bool>("truncate").value_or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  if (first == last) last += 0.001;

  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] =
        slowed(frequencies[i], factor, (static_cast<double>(i) - first) / (last - first));
  }
  rope.spec.scale = static_cast<float>(yarn_attention_factor(block, factor));
  rope.context = stretched(original_context, factor);
}

}  // namespace

Rope read_rope(const Config& config, int head_dim, int positions) {
  const Config block = find_block(config);
  for (const Config& place : {config, block}) {
    if (place.positive("partial_rotary_factor", 1) != 1) {
      place.refuse("partial_rotary_factor", "this architecture rotates whole heads");
    }
  }
  const double base = config.positive("rope_theta", 10000);
  Rope rope{{geometric_frequencies(base, head_dim)}, positions};

  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const int original_context = config.count(kOriginal, block.count(kOriginal, positions));
  const char* type_key = block.has("type") && !block.has("rope_type") ? "type" : "rope_type";
  const std::string type = block.find<std::string>(type_key).value_or("default");
  if (type == "linear") {
    scale_linear(rope, block);
  } else if (type == "llama3") {
    scale_llama3(rope, block, original_context);
  } else if (type == "yarn") {
    scale_yarn(rope, block, original_context, base);
  } else if (type != "default" || (!block.has(type_key) && block.has("factor"))) {
    block.refuse(type_key, "Quire supports default, linear, llama3 and yarn");
  }
  return rope;
}

}  // namespace quire::models
