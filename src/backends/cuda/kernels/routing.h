#pragma once

// The kernels around the products of a Mixture.

#include "backends/cuda/kernels/grouped.h"

namespace quire::cuda {

struct Choice {
  static constexpr int32_t kElsewhere = -1;  // Another rank has the expert, and it takes no slot.

  int32_t expert;  // Among those of this rank.
  int32_t slot;    // Until the slots are sorted, its place among those of its expert.
  float share;
};

// The fields of Routing, and the memory that the kernels share.
struct RoutingArgs {
  int routed;  // All the router's experts.
  int first;   // Those of this rank.
  int experts;
  int chosen;
  bool sigmoid;
  bool renormalizes;
  float scale;
  const float* expert_scales;
  const float* choice_bias;
  int groups;
  int chosen_groups;
  int group_votes;

  const float* logits;
  Choice* choices;  // By token, and then best first.
  int* loads;       // By expert: how many tokens chose it. Zero between ops.
  int* used;        // How many experts have any.
};

// Makes each token's choices, and fills the rows of `next` if they differ from `in`. For a single
// token it also writes the groups, one for each choice of this rank. Whatever the logits hold, its
// experts are distinct.
void route(const Queue& queue, Extent extent, const RoutingArgs& args, const Groups& groups,
           const void* in, NextInputs next);

// For more tokens: gives each expert's slots places together, copies the rows and their scales
// there, and writes the groups.
void sort_slots(const Queue& queue, Extent extent, const RoutingArgs& args, const Groups& groups,
                const void* in, Rounding rounding, void* sorted, float* slot_scales);

// out = residual + the shares of each token's slots. `residual` may be null.
void combine(const Queue& queue, Extent extent, const RoutingArgs& args, const void* slots,
             const void* residual, void* out);

}  // namespace quire::cuda
