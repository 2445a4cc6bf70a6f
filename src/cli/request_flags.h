#pragma once

#include "cli/flags/flag.h"
#include "server/server.h"
#include "serving/options.h"

namespace quire::cli {

// The flags that decide how requests are read and answered, over HTTP or from a file.
FlagGroup request_flags(serving::Options& serving, server::Options& server);

}  // namespace quire::cli
