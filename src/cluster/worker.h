#pragma once

#include "cluster/front_link.h"

namespace quire::cluster {

struct RankWork {
  Backend& backend;
  Placement placement;
  int sharers;  // The ranks that use the same memory, this one among them.
  const Program& whole;
  const WeightSource& weights;
  Digest model;
};

// Carries out the front's orders. It ends with the process.
[[noreturn]] void work(const RankWork& work, FrontLink& front);

}  // namespace quire::cluster
