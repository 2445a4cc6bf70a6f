#include "serving/quantization_plan.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace quire::serving {
namespace {

using Method = models::QuantizationSettings::Method;

// vLLM's names tell kernels apart too, as in awq_marlin.
bool names(std::string_view name, Method method) {
  if (name == "moe_wna16") return method == Method::awq || method == Method::gptq;
  return name.starts_with(name_of(method)) || (name == "fbgemm_fp8" && method == Method::fp8);
}

}  // namespace

QuantizationPlan::QuantizationPlan(const models::Config& config, const EngineOptions& options)
    : stored(models::read_quantization(config)) {
  const std::string& asked = options.quantization;
  if (stored.method == Method::none && (asked == "fp8" || asked == "int8")) {
    conversion = asked == "fp8" ? Code::fp8 : Code::int8;
  } else if (stored.method == Method::none && !asked.empty()) {
    throw Error(
        "--quantization {} needs a checkpoint in that format, and this one is not quantized. "
        "Only fp8 and int8 convert one",
        asked);
  } else if (!asked.empty() && !names(asked, stored.method)) {
    throw Error(
        "--quantization {} does not match the checkpoint, which is in {}. Leave the flag out",
        asked, name_of(stored.method));
  }
  if (!options.cache_type) {
    if (stored.wants_fp8_cache) cache = Fp8::e4m3;
  } else if (const Fp8* type = std::get_if<Fp8>(&*options.cache_type)) {
    cache = *type;
  }
}

std::unique_ptr<models::Weights> QuantizationPlan::convert(
    std::unique_ptr<models::Weights> weights) const {
  return conversion ? models::converted_weights(std::move(weights), *conversion)
                    : std::move(weights);
}

void keep_unusual_caches_plain(Program& program) {
  const auto is_unusual = [](const CacheSpec& cache) {
    return cache.quantization &&
           (cache.latent > 0 || cache.head_dim > 256 || cache.head_dim % 16 != 0);
  };
  if (std::ranges::none_of(program.caches, is_unusual)) return;
  log::info("The checkpoint asks for a cache in fp8, but with these heads it stays plain");
  for (CacheSpec& cache : program.caches) cache.quantization.reset();
}

std::string describe_weights(const Program& program, DType dtype) {
  std::map<std::string, double> bytes;
  for (const WeightSpec& weight : program.weights) {
    const auto& quantization = weight.quantization;
    bytes[quantization ? describe(quantization->scheme) : std::string(name_of(dtype))] +=
        weight.bytes(dtype);
  }
  std::string text;
  for (const auto& [kind, size] : bytes)
    text += fmt::format("{}{:.1f} MiB as {}", text.empty() ? "" : ", ", size * 0x1p-20, kind);
  return text;
}

std::string_view cache_type_name(const Program& program) {
  for (const CacheSpec& cache : program.caches) {
    if (cache.quantization) return cache.quantization->type == Fp8::e4m3 ? "fp8" : "fp8_e5m2";
  }
  return "auto";
}

}  // namespace quire::serving
