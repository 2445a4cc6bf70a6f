#pragma once

#include <vector>

#include "engine/request.h"
#include "engine/scheduler_config.h"
#include "program/backend.h"

namespace quire::test {

struct Answer {
  std::vector<engine::ScoredToken> prompt_scores;
  std::vector<engine::ScoredToken> tokens;
  std::vector<float> vectors;

  bool operator==(const Answer&) const = default;
};

struct Outcome {
  std::vector<Answer> answers;  // In the order of the requests.
  engine::Statistics statistics;
};

// Runs requests to their end through a new scheduler, on this thread. Sets their ids. A
// constraint is not told of the tokens that are drawn.
Outcome run_requests(Executable& executable, engine::SchedulerConfig config,
                     std::vector<engine::Request> requests);

}  // namespace quire::test
