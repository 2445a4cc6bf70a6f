#pragma once

// The kernels of speculation. The host plans as if every draft were accepted, so that it need not
// wait for a step before it launches the next, and these put that right.

#include "backends/cuda/kernels/state.h"
#include "program/lookup.h"

namespace quire::cuda {

// Moves the current records back to their true positions. `has_rejected` is as in a DraftPass.
void settle_positions(const Queue& queue, const StagedStep& step, const State& state,
                      bool has_rejected);

// After all draws. Gives the rows their tokens, and the mailbox its rounds. Of the SpanPlaces, it
// leaves those that had drafts rejected, cut back to the rest.
void accept_drafts(const Queue& queue, const State& state, int rounds, bool lists_spans);

struct PickArgs {
  const float* logits;
  int pitch;
  int choices;
  const TokenId* vocabulary;  // May be null.
  // For a head.
  const void* carried;
  void* features;
  int width;
};

// Appends each output's likeliest token to its row's drafts.
void pick_drafts(const Queue& queue, const PickArgs& args, const State& state, int outputs);

// `corpus` counts the answers already. They may be in pinned memory.
void extend_corpus(const Queue& queue, const Corpus& corpus, std::span<const TokenId> answers);

void look_up_drafts(const Queue& queue, const Lookup& lookup, const Corpus& corpus,
                    const State& state, int rounds);

}  // namespace quire::cuda
