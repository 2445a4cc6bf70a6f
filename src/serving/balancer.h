#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_set>
#include <vector>

#include "engine/request.h"
#include "engine/scheduler_config.h"

namespace quire::serving {

// Chooses the replica for a prompt, by the work that each has and the prefixes that each was sent.
// It only guesses at their caches, so that no request waits for an engine's answer.
class Balancer {
 public:
  struct Marks {
    std::vector<uint64_t> blocks;  // One for each block of a prompt, and all before it.
    uint64_t source = 0;
    int source_patches = 0;  // None if there is no source.
  };

  struct Choice {
    int replica;
    int tokens;  // Of the prompt and its source, that it will likely compute.
  };

  Balancer(int replicas, const engine::SchedulerConfig& config);

  // Safe on any thread.
  Marks mark(const engine::Request& request) const;

  // For one of a prompt's sequences, which then counts as its work.
  Choice choose(const Marks& marks, int tokens, std::optional<int> replica);
  void end_prompt(Choice choice) { loads_[choice.replica].tokens -= choice.tokens; }
  void end_sequence(Choice choice) { --loads_[choice.replica].sequences; }

  void forget_prefixes();

 private:
  struct Load {
    int64_t tokens = 0;
    int64_t sequences = 0;
    uint64_t last_chosen = 0;
    std::array<std::unordered_set<uint64_t>, 2> sent;  // The newer first.

    bool was_sent(uint64_t mark) const { return sent[0].contains(mark) || sent[1].contains(mark); }
  };

  static int tokens_to_compute(const Load& load, const Marks& marks, int tokens);

  bool shares_prefixes_;
  size_t most_marks_;  // In each of the two sets.
  std::vector<Load> loads_;
  uint64_t choices_ = 0;
};

}  // namespace quire::serving
