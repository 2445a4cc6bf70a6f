#pragma once

// Brings the ranks of all nodes together.

#include <filesystem>
#include <functional>
#include <vector>

#include "serving/engine_options.h"
#include "serving/replica.h"

namespace quire::serving {

class Reloader;

// On the first node: starts its ranks, and waits for the others'. The replicas have no executables
// yet. `interrupt` is called meanwhile.
std::vector<Replica> start_replicas(const std::filesystem::path& path, const EngineOptions& options,
                                    const Reloader& model, const std::function<void()>& interrupt);

// On any other: starts its ranks. It ends with an Error once one of them or the front has gone, so
// that a supervisor starts all nodes again.
[[noreturn]] void run_node(const EngineOptions& options);

}  // namespace quire::serving
