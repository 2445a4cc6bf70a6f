#pragma once

#include <span>
#include <vector>

#include "program/backend.h"

namespace quire {

// A step's encodings, as a step of the encoder. That has a cache of its own, which no later step
// reads, so its pages are dealt out afresh each time.
struct EncoderPass {
  Step step;  // A span for each item. They have no outputs: the features take their place.
  std::vector<Patch> patches;            // For each token.
  std::vector<const std::byte*> inputs;  // Likewise. They point into the items.
  std::vector<int32_t> sources;          // For each feature: a token of the step.
  std::vector<int32_t> targets;          // Likewise: its row in the store.
};

EncoderPass plan_encoding(std::span<const Encoding> encodings, const MediaLimits& limits);

// How many pages the encoder's cache needs.
int encoder_pages(const MediaLimits& limits);

}  // namespace quire
