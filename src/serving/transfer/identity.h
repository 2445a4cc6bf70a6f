#pragma once

#include "serving/model_loader.h"
#include "serving/transfer/protocol.h"

namespace quire::serving::transfer {

// Throws an Error if the model's pages cannot be handed over.
CacheIdentity identify_cache(const LoadedModel& model, const Partition& partition);

}  // namespace quire::serving::transfer
