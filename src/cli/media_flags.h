#pragma once

#include "cli/flags/flag.h"
#include "serving/options.h"

namespace quire::cli {

FlagGroup media_flags(serving::Options& options);

}  // namespace quire::cli
