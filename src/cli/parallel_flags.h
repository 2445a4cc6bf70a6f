#pragma once

#include "cli/flags/flag.h"
#include "serving/engine_options.h"

namespace quire::cli {

FlagGroup parallel_flags(serving::ParallelOptions& options);

// Only `quire serve` can be a node other than the first.
void check_parallel_flags(const serving::EngineOptions& options, bool is_headless);

}  // namespace quire::cli
