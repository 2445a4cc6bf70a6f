#include "models/gguf/rope_scaling.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "models/network.h"

namespace quire::models {
namespace {

constexpr std::string_view kFactors = "rope_freqs.weight";
constexpr std::string_view kShortFactors = "rope_factors_short.weight";
constexpr std::string_view kLongFactors = "rope_factors_long.weight";

// What each frequency is divided by.
std::vector<float> read_factors(const hub::Gguf& gguf, std::string_view name, double scale) {
  const auto found = gguf.tensors().find(name);
  if (found == gguf.tensors().end()) throw Error("{} lacks {}", gguf.name(), name);
  const hub::StoredTensor& tensor = found->second;
  if (!tensor.type || tensor.shape.size() != 1 || tensor.shape[0] > kMaxHeadSize)
    throw Error("{}: {} must be a short vector that is not quantized", gguf.name(), name);
  std::vector<float> factors(tensor.shape[0]);
  tensor.read(0, DType::f32, std::as_writable_bytes(std::span(factors)));
  for (float& factor : factors) {
    factor *= static_cast<float>(scale);
    if (!std::isnormal(factor) || factor < 0)
      throw Error("{}: {} must hold positive numbers", gguf.name(), name);
  }
  return factors;
}

Json read_yarn(GgufKeys& keys) {
  return {{"rope_type", "yarn"},
          {"beta_fast", keys.positive("rope.scaling.yarn_beta_fast", 32)},
          {"beta_slow", keys.positive("rope.scaling.yarn_beta_slow", 1)},
          {"truncate", keys.find<bool>("rope.scaling.yarn_truncate").value_or(true)},
          {"extrapolation_factor", keys.find<double>("rope.scaling.yarn_ext_factor").value_or(1)},
          {"attn_factor", keys.positive("rope.scaling.attn_factor", 1)}};
}

// 0 stands for none.
double read_factor(GgufKeys& keys) {
  const double older = keys.find<double>("rope.scale_linear").value_or(0);
  const double factor = keys.find<double>("rope.scaling.factor").value_or(older);
  return factor == 0 ? 1 : factor;
}

}  // namespace

Json gguf_rope_scaling(const hub::Gguf& gguf, GgufKeys& keys) {
  constexpr std::string_view kType = "rope.scaling.type";
  const std::string type = keys.find<std::string>(kType).value_or("linear");
  if (type != "none" && type != "linear" && type != "yarn" && type != "longrope")
    keys.refuse(kType, "Quire supports none, linear, yarn and longrope");
  const double stated = read_factor(keys);
  const double factor = type == "none" ? 1 : stated;
  const int original =
      keys.count("rope.scaling.original_context_length", keys.count("context_length"));
  keys.find<bool>("rope.scaling.finetuned");

  const auto has = [&](std::string_view name) { return gguf.tensors().contains(name); };
  Json block;
  if (has(kFactors) || has(kShortFactors) || has(kLongFactors) || type == "longrope") {
    if (type == "yarn") keys.refuse(kType, "the file has a factor for each frequency too");
    // Llama 3's scaling is stored as its result, which is LongRoPE with one set of factors.
    block = {{"rope_type", "longrope"},
             {"short_factor", read_factors(gguf, has(kFactors) ? kFactors : kShortFactors, factor)},
             {"long_factor", read_factors(gguf, has(kFactors) ? kFactors : kLongFactors, factor)},
             {"attention_factor", keys.positive("rope.scaling.attn_factor", 1)}};
    if (has(kFactors)) return block;
  } else if (type == "yarn") {
    block = read_yarn(keys);
    block["factor"] = factor;
  } else {
    keys.require("rope.scaling.attn_factor", 1.0, "only yarn and longrope have one");
    if (factor == 1) return nullptr;
    return {{"rope_type", "linear"}, {"factor", factor}};
  }
  block["original_max_position_embeddings"] = original;
  return block;
}

bool is_rope_tensor(std::string_view name) {
  return name == kFactors || name == kShortFactors || name == kLongFactors;
}

}  // namespace quire::models
