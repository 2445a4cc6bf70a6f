#pragma once

#include "cli/flags/flag.h"
#include "serving/engine_options.h"

namespace quire::cli {

// The flags that decide whether a model pools, and how.
FlagGroup pooling_flags(serving::PoolingOptions& options);

}  // namespace quire::cli
