#pragma once

// Adds a network that drafts to a model's program.

#include <optional>

#include "models/model.h"

namespace quire::models {

enum class DraftKind { model, eagle, eagle3, mtp };

// For mtp, the config and the weights are the model's own.
struct DraftRecipe {
  DraftKind kind;
  const Config& config;
  const Weights& weights;
};

// What a checkpoint is. For mtp, it is a whole model that has such a head.
DraftKind recognize_drafter(const Config& config, const Weights& weights);

// `target` is not yet fused, and the result is. It keeps the ids of the target's weights. Its
// context is the drafter's, if that cannot be exceeded. Throws an Error if the two do not fit.
Model add_drafter(const Program& target, const DraftRecipe& recipe, const Purpose& purpose);

}  // namespace quire::models
