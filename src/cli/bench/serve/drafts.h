#pragma once

#include <optional>

#include "cli/bench/serve/outcome.h"
#include "cli/bench/serve/settings.h"

namespace quire::cli::bench {

// From the server's /metrics, over all its engines. Nothing if it has none, or does not speculate.
std::optional<Drafts> fetch_drafts(const ServerSettings& server);

// What it has counted since `before`, if it has verified any.
std::optional<Drafts> drafts_since(const std::optional<Drafts>& before,
                                   const ServerSettings& server);

}  // namespace quire::cli::bench
