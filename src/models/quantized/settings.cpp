#include "models/quantized/settings.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <string>

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "models/config.h"

namespace quire::models {
namespace {

using Settings = QuantizationSettings;
using Method = Settings::Method;

constexpr Scheme kMxfp4{Code::fp4, Scaling::group, 32};
constexpr Scheme kNvfp4{Code::fp4, Scaling::tiny, 16};

// In lower case. The first choice is the default.
std::string choose(const Config& config, std::string_view key,
                   std::initializer_list<std::string_view> choices) {
  const std::string given =
      lower_case(config.find<std::string>(key).value_or(std::string(*choices.begin())));
  if (std::ranges::count(choices, given) == 0)
    config.refuse(key, fmt::format("Quire supports only {}", fmt::join(choices, ", ")));
  return given;
}

void refuse_any(const Config& config, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (config.has(key)) config.refuse(key, "it is not supported");
  }
}

Code integer_code(const Config& config, std::string_view key) {
  const int bits = config.count(key);
  if (bits != 4 && bits != 8) config.refuse(key, "Quire supports only 4 and 8 bits");
  return bits == 4 ? Code::int4 : Code::int8;
}

// Adds a size of groups, where -1 or none means whole rows. Returns what a slab makes of it.
int add_group_size(const Config& config, std::string_view key, int multiple, Settings& settings) {
  const int size = config.find<int>(key).value_or(-1);
  if (size == -1) return kSlab;
  if (size <= 0 || size % multiple != 0)
    config.refuse(key, fmt::format("it must be -1 or a multiple of {}", multiple));
  settings.group_sizes.push_back(size);
  return std::gcd(size, kSlab);
}

Scheme add_blocks(const Config& config, std::string_view key, Code code, Settings& settings) {
  if (!config.has(key)) return {code};
  const std::vector<int> size = *config.find<std::vector<int>>(key);
  if (size.size() != 2 || size[0] <= 0 || size[1] <= 0 || size[1] % 32 != 0)
    config.refuse(key, "it must be a count of outputs and a multiple of 32 inputs");
  settings.block_heights.push_back(size[0]);
  settings.group_sizes.push_back(size[1]);
  return {code, Scaling::group, std::gcd(size[1], kSlab)};
}

Settings read_fp8(const Config& config) {
  Settings settings{.method = Method::fp8};
  // Under a cap on their scale, rounding would clip the inputs.
  settings.rounds_inputs = !config.has("activation_scale_ub");
  settings.fixes_input_scales =
      choose(config, "activation_scheme", {"dynamic", "static"}) == "static";
  choose(config, "fmt", {"e4m3"});
  settings.usual = add_blocks(config, "weight_block_size", Code::fp8, settings);
  return settings;
}

Settings read_awq(const Config& config) {
  Settings settings{.method = Method::awq};
  choose(config, "version", {"gemm"});
  choose(config, "format", {"gemm"});
  choose(config, "backend", {"autoawq", "auto", "auto_trainable", "gemm", "marlin"});
  config.require("zero_point", true, "only true is supported");
  const char* bits = config.has("w_bit") ? "w_bit" : "bits";
  config.require(bits, 4, "AWQ has only 4 bits");
  const char* size = config.has("q_group_size") ? "q_group_size" : "group_size";
  settings.usual = {Code::int4, Scaling::zero_point, add_group_size(config, size, 32, settings)};
  return settings;
}

Settings read_gptq(const Config& config) {
  Settings settings{.method = Method::gptq};
  const char* format = config.has("checkpoint_format") ? "checkpoint_format" : "format";
  settings.zeros_are_one_less = choose(config, format, {"gptq", "gptq_v2"}) == "gptq";
  choose(config, "pack_dtype", {"int32"});
  config.require("is_marlin_format", false, "Marlin's own format is not supported");
  refuse_any(config, {"adapter", "rotation"});
  settings.usual = {integer_code(config, "bits"), Scaling::zero_point,
                    add_group_size(config, "group_size", 32, settings)};
  settings.needs_order = config.flag("desc_act") && !config.flag("static_groups") &&
                         !settings.group_sizes.empty() && !config.has("dynamic");
  if (const std::optional<Config> rules = config.find<Config>("dynamic")) {
    for (const std::string& pattern : rules->keys()) {
      const std::optional<Config> rule = rules->find<Config>(pattern);
      if (!rule) continue;
      if (rule->has("bits")) integer_code(*rule, "bits");
      add_group_size(*rule, "group_size", 32, settings);
    }
  }
  return settings;
}

// Any other kind of cache is only a loss of precision, which a plain one spares.
bool wants_fp8_cache(const Config& config) {
  const char* key = config.has("kv_cache_scheme") ? "kv_cache_scheme" : "kv_cache_quant_algo";
  if (!config.has(key)) return false;
  if (config.has("kv_cache_quantized_layers")) {
    log::warning("The checkpoint's {} goes layer by layer, so it is not followed", key);
    return false;
  }
  if (!config.has_text(key)) {
    const Config scheme = *config.find<Config>(key);
    if (scheme.find<std::string>("type") == "float" && scheme.count("num_bits", 8) == 8)
      return true;
  } else if (const std::string name = lower_case(*config.find<std::string>(key));
             name == "fp8" || name == "none") {
    return name == "fp8";
  }
  log::warning("The checkpoint's {} is not FP8, so it is not followed", key);
  return false;
}

void check_compressed_format(const Config& config) {
  choose(config, "format",
         {"dense", "float-quantized", "int-quantized", "naive-quantized", "pack-quantized",
          "nvfp4-pack-quantized", "mxfp4-pack-quantized", "mxfp8-quantized", "mixed-precision"});
}

// What one entry of compressed-tensors' `config_groups` asks of its matrices.
struct Group {
  Code code;
  bool has_zeros;
  bool has_order;
  bool rounds_inputs;
  bool fixes_input_scales;
};

bool has_order(const Config& weights) {
  if (!weights.has_text("actorder")) return weights.flag("actorder");
  const std::string order = lower_case(*weights.find<std::string>("actorder"));
  return order == "group" || order == "dynamic";
}

std::optional<Group> add_compressed_group(const Config& group, Settings& settings) {
  check_compressed_format(group);
  refuse_any(group, {"output_activations"});
  const std::optional<Config> weights = group.find<Config>("weights");
  if (!weights) return std::nullopt;
  const bool is_integer = choose(*weights, "type", {"int", "float"}) == "int";
  const bool is_narrow = integer_code(*weights, "num_bits") == Code::int4;
  const Code code = is_integer  ? integer_code(*weights, "num_bits")
                    : is_narrow ? Code::fp4
                                : Code::fp8;
  const std::string strategy =
      choose(*weights, "strategy", {"tensor", "channel", "group", "tensor_group", "block"});
  settings.usual = add_blocks(*weights, "block_structure", code, settings);
  if (strategy.ends_with("group")) {
    const int size = add_group_size(*weights, "group_size", code == Code::fp4 ? 16 : 32, settings);
    settings.usual = code == Code::fp4 && size == 16 ? kNvfp4 : Scheme{code, Scaling::group, size};
  }
  const bool has_zeros = !weights->flag("symmetric", true);
  if (has_zeros) settings.usual.scaling = Scaling::zero_point;
  const std::optional<Config> inputs = group.find<Config>("input_activations");
  const bool is_fixed = inputs && !inputs->has_text("dynamic") && !inputs->flag("dynamic");
  return Group{code, has_zeros, has_order(*weights), inputs.has_value(), is_fixed};
}

Settings read_compressed_tensors(const Config& config) {
  Settings settings{.method = Method::compressed_tensors,
                    .wants_fp8_cache = wants_fp8_cache(config)};
  check_compressed_format(config);
  refuse_any(config, {"transform_config"});
  if (const auto sparsity = config.find<Config>("sparsity_config"))
    choose(*sparsity, "format", {"dense"});
  std::vector<Group> groups;
  if (const std::optional<Config> entries = config.find<Config>("config_groups")) {
    for (const std::string& name : entries->keys()) {
      const std::optional<Config> entry = entries->find<Config>(name);
      if (const auto group = entry ? add_compressed_group(*entry, settings) : std::nullopt)
        groups.push_back(*group);
    }
  }
  // Matrices are not matched with their groups, so only what those with such codes share counts.
  const auto all = [&](std::initializer_list<Code> codes, bool Group::* holds) {
    const auto applies = [&](const Group& one) { return std::ranges::count(codes, one.code) > 0; };
    return std::ranges::any_of(groups, applies) &&
           std::ranges::all_of(groups,
                               [&](const Group& one) { return !applies(one) || one.*holds; });
  };
  settings.needs_zeros = all({Code::int4, Code::int8}, &Group::has_zeros);
  settings.needs_order = all({Code::int4, Code::int8}, &Group::has_order);
  settings.rounds_inputs = all({Code::fp8}, &Group::rounds_inputs);
  settings.fixes_input_scales = all({Code::fp8}, &Group::fixes_input_scales);
  return settings;
}

Settings read_modelopt(const Config& outer) {
  const Config config = outer.find<Config>("quantization").value_or(outer);
  Settings settings{
      .method = Method::modelopt, .group_sizes = {16, kSlab}, .block_heights = {kSlab}};
  const std::string algorithm = choose(
      config, "quant_algo",
      {"fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "nvfp4", "w4a16_nvfp4", "mixed_precision"});
  settings.usual = algorithm.ends_with("nvfp4") ? kNvfp4
                   : algorithm == "fp8_pb_wo"   ? Scheme{Code::fp8, Scaling::group}
                                                : Scheme{Code::fp8};
  settings.rounds_inputs = algorithm != "fp8_pb_wo";
  settings.fixes_input_scales = algorithm == "fp8" || algorithm == "mixed_precision";
  settings.wants_fp8_cache = wants_fp8_cache(config);
  return settings;
}

}  // namespace

std::string_view name_of(Method method) {
  constexpr std::array kNames{"none",     "fp8",   "awq", "gptq", "compressed-tensors",
                              "modelopt", "mxfp4", "gguf"};
  return kNames.at(static_cast<size_t>(method));
}

Settings read_quantization(const Config& config) {
  if (config.has("quantization")) config.refuse("quantization", "MLX's format is not supported");
  const char* key = config.has("compression_config") ? "compression_config" : "quantization_config";
  if (!config.has(key)) return {};
  const Config block = *config.find<Config>(key);
  if (!block.has("quant_method")) {
    if (block.has("quant_algo") || block.has("producer")) return read_modelopt(block);
    block.refuse("quant_method", "it must name the method");
  }
  const std::string method = choose(
      block, "quant_method",
      {"fp8", "fbgemm_fp8", "awq", "gptq", "compressed-tensors", "modelopt", "mxfp4", "gguf"});
  if (method.ends_with("fp8")) return read_fp8(block);
  if (method == "awq") return read_awq(block);
  if (method == "gptq") return read_gptq(block);
  if (method == "modelopt") return read_modelopt(block);
  if (method == "mxfp4") return {.method = Method::mxfp4, .group_sizes = {32}, .usual = kMxfp4};
  if (method == "gguf") return {.method = Method::gguf, .usual = {Code::int8, Scaling::group, 32}};
  return read_compressed_tensors(block);
}

}  // namespace quire::models
