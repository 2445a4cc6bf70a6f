#pragma once

#include "program/placement.h"
#include "program/program.h"

namespace quire {

// What one rank runs of a fused program, with the collectives that it needs. It declares only the
// parts of weights and caches that the rank keeps. Throws an Error if the model cannot be so
// divided.
Program shard(const Program& whole, const Placement& placement);

}  // namespace quire
