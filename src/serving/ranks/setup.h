#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/log.h"
#include "base/sha256.h"
#include "cluster/process.h"
#include "serving/engine_options.h"

namespace quire::serving {

class Reloader;

// What a rank is told by the process that starts it.
struct RankSetup {
  EngineOptions options;  // With the device and the threads settled.
  std::filesystem::path model;
  Placement placement;
  int sharers;                  // The ranks that use the same memory.
  std::vector<int> processors;  // Those that it may run on, unless it is empty.
  std::string own_address;
  log::Level log_level;
};

// What every rank must agree on. Those of a single node read the same files.
Digest common_fingerprint(const ParallelOptions& parallel, const Reloader& model);

// Gives this node's ranks their devices, and starts them.
class NodePlan {
 public:
  // Throws an Error if the program is not installed.
  NodePlan(const std::filesystem::path& model, const EngineOptions& options);

  int size() const { return options_.parallel.ranks_on_node(); }
  // Among those of all nodes and replicas.
  int number_of(int index) const { return options_.parallel.node * size() + index; }

  std::unique_ptr<cluster::RankProcess> start(int index, const cluster::Link& front,
                                              const std::string& own_address) const;

 private:
  void place_on_cpu(int index, RankSetup& setup) const;
  cluster::RankProcess::Variables place_on_gpu(int index, RankSetup& setup) const;

  std::filesystem::path program_;
  std::filesystem::path model_;
  EngineOptions options_;
};

// The life of a process that NodePlan has started.
[[noreturn]] void run_rank();

}  // namespace quire::serving
