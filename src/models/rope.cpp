#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <fmt/core.h>

namespace quire::models {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Config find_block(const Config& config, bool local = false) {
  const char* usual = config.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  return config.find<Config>(local ? "rope_local_scaling" : usual).value_or(Config::parse("{}"));
}

const char* type_key_of(const Config& block) {
  return block.has("type") && !block.has("rope_type") ? "type" : "rope_type";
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

double yarn_growth(double factor, double weight) {
  return 1 + 0.1 * weight * std::log(std::max(factor, 1.));
}

double yarn_attention_factor(const Config& block, double factor) {
  if (block.has("attention_factor")) return block.positive("attention_factor");
  const auto growth = [&](double weight) { return yarn_growth(factor, weight); };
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

// LongRoPE (Ding et al., 2024) has one set of factors for the original context, and one for longer
// sequences. Cached keys cannot change sets, so the server's context decides for all.
void scale_longrope(Rope& rope, const Config& block, int original_context, bool is_long) {
  const char* key = is_long ? "long_factor" : "short_factor";
  std::vector<float>& frequencies = rope.spec.frequencies;
  const auto factors = block.find<std::vector<double>>(key).value_or(std::vector<double>{});
  if (factors.size() != frequencies.size() || std::ranges::min(factors) <= 0) {
    block.refuse(key, fmt::format("{} positive numbers are needed", frequencies.size()));
  }
  for (size_t i = 0; i < factors.size(); ++i)
    frequencies[i] = slowed(frequencies[i], factors[i], 1);
  for (const char* other : {"short_mscale", "long_mscale"}) {
    if (block.has(other)) block.refuse(other, "it is not supported");
  }
  const double factor =
      std::max(block.positive("factor", 1.0 * rope.context / original_context), 1.);
  const double usual = std::sqrt(1 + std::log(factor) / std::log(std::max(original_context, 2)));
  rope.spec.scale = static_cast<float>(block.positive("attention_factor", usual));
  rope.usual_context = std::min(original_context, rope.context);
}

// How many elements of a head turn.
int rotated_size(const Config& config, const Config& block, int head_dim, bool allowed) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const Config& place = block.has(kKey) ? block : config;
  const double share = place.positive(kKey, 1);
  if (share != 1 && !allowed) place.refuse(kKey, "this architecture rotates whole heads");
  if (share > 1 || share * head_dim < 2) place.refuse(kKey, "it must cover a part of a head");
  return static_cast<int>(share * head_dim) / 2 * 2;
}

}  // namespace

Rope read_rope(const Config& config, const RopeOptions& options) {
  const Config block = find_block(config, options.local);
  const char* type_key = type_key_of(block);
  const std::string type = block.find<std::string>(type_key).value_or("default");
  const bool proportional = type == "proportional";
  const int rotated =
      rotated_size(config, block, options.head_dim, options.partial || proportional);
  const double base = config.positive(options.local ? "rope_local_base_freq" : "rope_theta", 10000);
  const int positions = config.bounded("max_position_embeddings", 1 << 30);
  Rope rope{{geometric_frequencies(base, proportional ? options.head_dim : rotated)}, positions};

  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const int original_context = config.count(kOriginal, block.count(kOriginal, positions));
  if (type == "linear") {
    scale_linear(rope, block);
  } else if (type == "llama3") {
    scale_llama3(rope, block, original_context);
  } else if (type == "longrope" || type == "su" || (type == "yarn" && block.has("long_factor"))) {
    scale_longrope(rope, block, original_context, options.context.value_or(0) > original_context);
  } else if (type == "yarn") {
    scale_yarn(rope, block, original_context, base);
  } else if (proportional) {
    // The frequencies of a whole head, of which the slow ones stand still.
    std::vector<float>& frequencies = rope.spec.frequencies;
    for (float& frequency : frequencies)
      frequency = slowed(frequency, block.positive("factor", 1), 1);
    std::fill(frequencies.begin() + rotated / 2, frequencies.end(), 0);
  } else if ((type != "default" && type != "mrope") ||  // Text has one position on every axis.
             (!block.has(type_key) && block.has("factor"))) {
    block.refuse(type_key,
                 "Quire supports default, linear, llama3, longrope, mrope, proportional and yarn");
  }
  if (block.has("llama_4_scaling_beta"))
    block.refuse("llama_4_scaling_beta", "it is not supported");
  return rope;
}

double yarn_score_factor(const Config& config) {
  const Config block = find_block(config);
  if (block.find<std::string>(type_key_of(block)).value_or("default") == "default") return 1;
  const double weight = block.find<double>("mscale_all_dim").value_or(0);
  return std::pow(yarn_growth(block.positive("factor", 1), weight), 2);
}

std::vector<int> neighbours_to_halves(int rotated) {
  std::vector<int> order(rotated);
  for (int i = 0; i < rotated; ++i) order[i / 2 + i % 2 * (rotated / 2)] = i;
  return order;
}

}  // namespace quire::models
