#pragma once

#include <string>
#include <string_view>

#include "cli/flags/flag.h"

namespace quire::cli {

// The flags for a terminal: those whose name or group holds `keyword`, or all if it is empty.
std::string help_text(const FlagTable& table, std::string_view keyword);

// One group as a section of the reference page.
std::string help_markdown(const FlagGroup& group);

}  // namespace quire::cli
