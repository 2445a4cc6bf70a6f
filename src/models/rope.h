#pragma once

#include <optional>
#include <vector>

#include "models/config.h"
#include "program/program.h"

namespace quire::models {

struct Rope {
  RopeSpec spec;
  int context;                       // The longest sequence that these positions are meant for.
  std::optional<int> usual_context;  // If a longer one changes the positions of all.
};

struct RopeOptions {
  int head_dim;
  bool partial = false;        // Whether the family knows `partial_rotary_factor`.
  bool local = false;          // Takes the settings of Gemma's sliding-window layers.
  std::optional<int> context;  // What the user asked for.
};

// Reads the rotary settings in the form of transformers 4 or 5.
Rope read_rope(const Config& config, const RopeOptions& options);

// What DeepSeek multiplies its attention scores by, under YaRN.
double yarn_score_factor(const Config& config);

// The order of a head's elements that turns a rotation of neighbours into one of halves. Queries
// and keys that are both put in that order give the same scores.
std::vector<int> neighbours_to_halves(int rotated);

}  // namespace quire::models
