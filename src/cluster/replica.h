#pragma once

// One copy of a model on ranks in other processes, which the engine sees as a single device.

#include <functional>
#include <memory>

#include "cluster/ranks.h"

namespace quire::cluster {

// Waits until the ranks have found each other. Throws an Error unless each has the `model`. The
// weights that `compile` is given are not read, since each rank reads its own. `interrupt` is
// called while the ranks work, up to the end of the first `compile`.
std::unique_ptr<Backend> join_replica(std::shared_ptr<Ranks> ranks, const Partition& partition,
                                      const Digest& model, std::function<void()> interrupt);

}  // namespace quire::cluster
