#pragma once

#include <optional>
#include <vector>

#include "models/config.h"
#include "models/weights.h"
#include "program/program.h"

namespace quire::models {

struct Model {
  Program program;  // Not yet fused.
  int context = 0;  // The longest sequence that it was made for.
};

// Throws an Error that names an unsupported architecture or option, or a tensor that does not fit.
Model build_model(const Config& config, const Weights& weights);

// The type that the checkpoint was saved in, if the config says.
std::optional<DType> saved_dtype(const Config& config);

std::vector<TokenId> eos_tokens(const Config& config);

}  // namespace quire::models
