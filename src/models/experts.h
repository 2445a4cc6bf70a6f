#pragma once

// The blocks that mixtures of experts share.

#include <array>
#include <string_view>
#include <vector>

#include "models/decoder.h"

namespace quire::models {

// The keys of config.json that give a family's sizes.
struct ExpertKeys {
  const char* count;
  const char* chosen = "num_experts_per_tok";
  const char* size = "moe_intermediate_size";
};

struct ExpertSizes {
  int count;
  int chosen;
  int size;
};

ExpertSizes read_expert_sizes(const Config& config, ExpertKeys keys);

// What an expert's gate, up and down projections are called.
using ExpertNames = std::array<std::string_view, 3>;

// From a module for each expert under `scope`, or from tensors there that stack them all.
std::vector<op::Mixture::Expert> declare_experts(const Decoder& d, const Scope& scope,
                                                 ExpertSizes sizes,
                                                 ExpertNames names = {"gate_proj", "up_proj",
                                                                      "down_proj"});

// The usual block, with a router called `gate` beside its `experts`.
Value mixture(const Decoder& d, const Scope& scope, Value x, ExpertSizes sizes, Routing routing,
              ExpertNames names = {"gate_proj", "up_proj", "down_proj"});

// Adds the MLP of a layer of Qwen's mixtures to `x`: dense or routed, and perhaps with a shared
// expert that has a gate of its own.
Value add_qwen_mlp(const Decoder& d, const Scope& layer, Value x, bool has_shared_expert);

}  // namespace quire::models
