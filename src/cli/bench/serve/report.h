#pragma once

#include <string>

#include "base/json.h"
#include "cli/bench/serve/outcome.h"
#include "cli/bench/serve/settings.h"

namespace quire::cli::bench {

// What --percentile-metrics can name.
Words metric_names();

// Returns vLLM's table, and adds its figures to `results` under vLLM's keys.
std::string report(const Run& run, const Settings& settings, Json& results);

}  // namespace quire::cli::bench
