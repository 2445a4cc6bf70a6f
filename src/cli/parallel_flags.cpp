#include "cli/parallel_flags.h"

#include <sstream>

#include "cli/flags/values.h"

namespace quire::cli {
namespace {

constexpr int kMostRanks = 1024;

Value count(int& target, int most) {
  return word("N", "1", [&target, most](const std::string& given) {
    target = static_cast<int>(parse_integer(given, 1, most));
  });
}

Value time_limit(std::chrono::seconds& target) {
  return word("SECONDS", std::to_string(target.count()), [&target](const std::string& given) {
    target = std::chrono::seconds(parse_integer(given, 1, 1'000'000'000));
  });
}

Value id_list(std::vector<int>& target) {
  return word("I,J...", "", [&target](const std::string& given) {
    std::istringstream ids(given);
    for (std::string id; std::getline(ids, id, ',');)
      target.push_back(static_cast<int>(parse_integer(id, 0, kMostRanks)));
  });
}

}  // namespace

FlagGroup parallel_flags(serving::ParallelOptions& options) {
  Partition& partition = options.partition;
  return {
      "Parallelism",
      {
          {"--tensor-parallel-size -tp", count(partition.tensor_ranks, kMostTensorRanks),
           "Ranks that share each layer."},
          {"--pipeline-parallel-size -pp", count(partition.stages, kMostRanks),
           "Stages that the layers are cut into."},
          {"--data-parallel-size -dp", count(options.replicas, kMostRanks),
           "Copies of the model, each with that many ranks and a cache of its own."},
          {"--enable-expert-parallel -ep", toggle(partition.whole_experts),
           "Give each tensor rank some of the experts, and not a part of each."},
          {"--device-ids", id_list(options.gpus),
           "The GPU of each rank on this node, counted among those that are visible."},
          {"--numa-bind", toggle(options.binds),
           "Keep each rank on cores of its own, or on those near its GPU."},
          {"--nnodes -n", count(options.nodes, kMostRanks),
           "Hosts, which have equal shares of the ranks."},
          {"--node-rank -r", integer(options.node, 0), "Which of them this is. The first serves."},
          {"--master-addr", any_text(options.front_host, "HOST"),
           "The first node's address, which it listens on for the others."},
          {"--master-port", integer(options.front_port, 1), "And its port."},
          {"", time_limit(options.step_limit),
           "The engine fails if its ranks take longer over one step.",
           "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS"},
      }};
}

void check_parallel_flags(const serving::EngineOptions& options, bool is_headless) {
  const serving::ParallelOptions& parallel = options.parallel;
  if (parallel.ranks() > kMostRanks)
    throw UsageError("-tp, -pp and -dp make {} ranks, and there can be {}", parallel.ranks(),
                     kMostRanks);
  if (parallel.ranks() % parallel.nodes != 0) {
    throw UsageError("--nnodes is {}, which must divide the {} ranks that -tp, -pp and -dp make",
                     parallel.nodes, parallel.ranks());
  }
  if (parallel.node >= parallel.nodes)
    throw UsageError("--node-rank must be below --nnodes, which is {}", parallel.nodes);
  if (is_headless != (parallel.node > 0))
    throw UsageError(
        "the first node serves, and every other runs 'quire serve' with --node-rank and "
        "--headless");
  if (!parallel.gpus.empty() && std::ssize(parallel.gpus) != parallel.ranks_on_node()) {
    throw UsageError("--device-ids names {} GPUs, but the ranks on this node are {}",
                     parallel.gpus.size(), parallel.ranks_on_node());
  }
  if (parallel.partition.stages > 1 &&
      options.speculation.method != serving::SpeculationOptions::Method::none)
    throw UsageError("--speculative-config is not supported with --pipeline-parallel-size above 1");
}

}  // namespace quire::cli
