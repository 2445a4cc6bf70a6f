#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "program/quantization.h"

namespace quire::models {

class Config;

// What config.json says of a checkpoint's quantization. Which layers have it, and with how many
// bits, is taken from the tensors.
struct QuantizationSettings {
  enum class Method { none, fp8, awq, gptq, compressed_tensors, modelopt, mxfp4, gguf };

  Method method = Method::none;
  // The counts of inputs, and of outputs, that may share a scale.
  std::vector<int> group_sizes;
  std::vector<int> block_heights;
  bool zeros_are_one_less = false;
  // Whether every matrix of integers must have zeros, and a g_idx.
  bool needs_zeros = false;
  bool needs_order = false;
  bool rounds_inputs = false;
  bool fixes_input_scales = false;
  bool wants_fp8_cache = false;
  Scheme usual{};  // Of its layers.
};

// As --quantization has it.
std::string_view name_of(QuantizationSettings::Method method);

// Throws an Error that names a method or an option which is not supported.
QuantizationSettings read_quantization(const Config& config);

}  // namespace quire::models
