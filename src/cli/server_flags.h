#pragma once

#include "cli/flags/flag.h"
#include "server/server.h"
#include "serving/options.h"

namespace quire::cli {

// The flags that decide where the server listens and whom it lets in.
FlagGroup server_flags(serving::Options& serving, server::Options& server);

// Those for watching it and stopping it.
FlagGroup operation_flags(server::Options& server);

}  // namespace quire::cli
