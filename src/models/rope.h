#pragma once

#include "models/config.h"
#include "program/program.h"

namespace quire::models {

struct Rope {
  RopeSpec spec;
  int context;  // The longest sequence that these positions are meant for.
};

// Reads the rotary settings in the form of transformers 4 or 5. `positions` is the model's
// max_position_embeddings.
Rope read_rope(const Config& config, int head_dim, int positions);

}  // namespace quire::models
