#include "support/run_requests.h"

#include <utility>

#include "engine/scheduler.h"

namespace quire::test {

Outcome run_requests(Executable& executable, const engine::SchedulerConfig& config,
                     std::vector<engine::Request> requests) {
  engine::Scheduler scheduler(config);
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].id = RequestId{i};
    scheduler.add(std::move(requests[i]));
  }
  std::vector<Answer> answers(requests.size());
  while (!scheduler.idle()) {
    while (const std::optional<Step> step = scheduler.plan()) executable.launch(*step);
    for (engine::Update& update : scheduler.commit(executable.collect())) {
      Answer& answer = answers[raw(update.id)];
      if (!update.prompt_scores.empty()) answer.prompt_scores = std::move(update.prompt_scores);
      answer.tokens.insert(answer.tokens.end(), update.tokens.begin(), update.tokens.end());
    }
  }
  return {std::move(answers), scheduler.statistics()};
}

}  // namespace quire::test
