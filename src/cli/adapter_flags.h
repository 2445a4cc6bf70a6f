#pragma once

#include "cli/flags/flag.h"
#include "serving/engine_options.h"

namespace quire::cli {

FlagGroup adapter_flags(serving::AdapterOptions& options);

// Throws a UsageError for flags that contradict each other.
void check_adapter_flags(const serving::AdapterOptions& options, const Words& model_names);

}  // namespace quire::cli
