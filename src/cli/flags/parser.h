#pragma once

#include <span>
#include <string>

#include "cli/flags/flag.h"

namespace quire::cli {

struct Parsed {
  Words ignored;               // The flags that were given and have no effect.
  bool model_by_flag = false;  // The command line has --model.
};

// Stores the value of each flag, in the order of the table. The command line wins over the config
// file, and that over the environment. Throws a UsageError that names the flag at fault.
Parsed parse(const FlagTable& table, std::span<const std::string> arguments);

}  // namespace quire::cli
