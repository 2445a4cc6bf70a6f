#pragma once

#include <filesystem>

#include "base/json.h"
#include "cli/flags/flag.h"

namespace quire::cli::bench {

// Whether `path` names a file in a folder that exists. Ask early, so that a slip does not cost a
// long run.
bool can_hold_results(const std::filesystem::path& path);

Value output_file(std::filesystem::path& target);

// Writes one line.
void save_results(const std::filesystem::path& path, const Json& results, bool append = false);

}  // namespace quire::cli::bench
