#pragma once

#include <filesystem>

#include "cli/flags/assignments.h"
#include "cli/flags/flag.h"

namespace quire::cli {

// Reads a YAML map whose keys are long flag names. Throws a UsageError that names the file.
Assignments read_config_file(const FlagTable& table, const std::filesystem::path& file);

}  // namespace quire::cli
