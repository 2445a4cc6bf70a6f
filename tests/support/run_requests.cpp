#include "support/run_requests.h"

#include <algorithm>
#include <utility>

namespace quire::test {

void drive(engine::Scheduler& scheduler, Executable& executable, const MaskWriter& write_masks,
           const std::function<void(engine::Update&)>& on_update) {
  bool awaits_masks = false;
  while (!scheduler.idle()) {
    while (const std::optional<Step> step = awaits_masks ? std::nullopt : scheduler.plan()) {
      executable.launch(*step);
      awaits_masks = step->masks > 0;
    }
    if (awaits_masks && scheduler.steps_in_flight() == 1) {
      executable.supply_masks(write_masks);
      awaits_masks = false;
      continue;
    }
    for (engine::Update& update : scheduler.commit(executable.collect())) on_update(update);
  }
}

Outcome run_requests(Executable& executable, engine::SchedulerConfig config,
                     std::vector<engine::Request> requests) {
  config.layout = executable.cache_layout();
  engine::Scheduler scheduler(config);
  for (size_t i = 0; i < requests.size(); ++i) {
    requests[i].id = RequestId{i};
    scheduler.add(requests[i]);
  }
  std::vector<Answer> answers(requests.size());
  const auto write_masks = [&](std::span<uint32_t> masks) {
    std::ranges::fill(masks, ~0U);
    size_t total = 0;
    for (const auto [id, count] : scheduler.masked_requests()) total += count;
    const size_t words = masks.size() / total;
    for (const auto [id, count] : scheduler.masked_requests()) {
      for (int i = 0; i < count; ++i, masks = masks.subspan(words))
        requests[raw(id)].constraint->restrict(masks.first(words));
    }
  };
  drive(scheduler, executable, write_masks, [&](engine::Update& update) {
    Answer& answer = answers[raw(update.id)];
    if (!update.prompt_scores.empty()) answer.prompt_scores = std::move(update.prompt_scores);
    answer.vectors = std::move(update.vectors);
    answer.tokens.insert(answer.tokens.end(), update.tokens.begin(), update.tokens.end());
  });
  return {std::move(answers), scheduler.statistics()};
}

}  // namespace quire::test
