#pragma once

#include <vector>

#include "engine/scheduler.h"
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

// Runs the scheduler's requests to their end, on this thread, in the order of the engine's calls.
void drive(engine::Scheduler& scheduler, Executable& executable, const MaskWriter& write_masks,
           const std::function<void(engine::Update&)>& on_update);

// Runs requests to their end through a new scheduler, on this thread. Sets their ids. A
// constraint is not told of the tokens that are drawn.
Outcome run_requests(Executable& executable, engine::SchedulerConfig config,
                     std::vector<engine::Request> requests);

}  // namespace quire::test
