#pragma once

// Where a rank stands among those that run one copy of a model together.

#include <span>
#include <string>
#include <vector>

namespace quire {

inline constexpr int kMostTensorRanks = 64;

// The layers are cut into stages, and the ranks of a stage share each of its ops.
struct Partition {
  int tensor_ranks = 1;
  int stages = 1;
  bool whole_experts = false;  // A rank has some of the experts, and not a part of each.

  int ranks() const { return tensor_ranks * stages; }
};

struct Placement {
  Partition partition;
  int rank = 0;  // Those of the first stage come first.

  int tensor_rank() const { return rank % partition.tensor_ranks; }
  int stage() const { return rank / partition.tensor_ranks; }
  bool is_last_stage() const { return stage() == partition.stages - 1; }

  // A rank is in two groups: its stage, and the ranks that have its part of the other stages.
  std::string stage_group() const { return "stage " + std::to_string(stage()); }
  std::string pipeline_group() const { return "pipeline " + std::to_string(tensor_rank()); }
};

// Where ranks leave their addresses for each other.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual void put(const std::string& key, std::span<const char> value) = 0;
  // Waits until some rank has put it.
  virtual std::vector<char> get(const std::string& key) = 0;

  // An IP address at which the other ranks can reach this one.
  virtual std::string own_address() const = 0;
};

}  // namespace quire
