#include "engine/step_loop.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire::engine {

StepLoop::StepLoop(std::unique_ptr<Executable> executable, const SchedulerConfig& config,
                   Engine::Listener listener, std::function<void(Command)> post)
    : executable_(std::move(executable)),
      mask_words_(mask_words(config.vocab_size)),
      is_pipeline_(config.stages > 1),
      post_(std::move(post)),
      listener_(std::move(listener)),
      scheduler_(config),
      masks_(config.vocab_size, [this](RequestId id) {
        post_([id](StepLoop& loop) { loop.scheduler_.resume(id); });
      }) {}

void StepLoop::add(Request request) {
  has_news_ = true;
  if (!executable_) return note({.id = request.id, .finish = Finish::aborted});
  if (request.constraint) masks_.add(request.id, request.constraint);
  scheduler_.add(std::move(request));
}

void StepLoop::abort(RequestId id) {
  if (std::optional<Update> last = scheduler_.abort(id)) note(std::move(*last));
}

void StepLoop::end_pull(RequestId id, bool succeeded) {
  scheduler_.end_pull(id, succeeded);
  has_news_ = true;
}

void StepLoop::fail(RequestId id, std::string fault) {
  if (scheduler_.abort(id)) note({.id = id, .finish = Finish::failed, .fault = std::move(fault)});
}

void StepLoop::end_lease(RequestId id) {
  mover().end_lease(id);
  has_news_ = true;
}

bool StepLoop::advance() {
  if (copies_committed_ < copies_launched_) commit_copies(0);
  launch_steps();
  send();  // Before the wait, which may be long.
  if (in_flight_.empty()) return false;
  advance_oldest();
  return true;
}

void StepLoop::drain() {
  while (!in_flight_.empty()) advance_oldest();
  launch_copies();
  commit_copies(copies_launched_);
}

bool StepLoop::reset_prefix_cache() {
  drain();  // A request that has just ended keeps its pages until then.
  has_news_ = true;
  return scheduler_.reset_prefix_cache();
}

void StepLoop::replace(std::unique_ptr<Executable> executable) {
  for (Update& last : scheduler_.abort_all()) note(std::move(last));
  drain();
  mover().end_transfers();
  QUIRE_CHECK(reset_prefix_cache());
  scheduler_.forget_adapters();
  executable_ = std::move(executable);
  has_news_ = true;
}

void StepLoop::launch_steps() {
  while (!awaits_masks_) {
    const std::optional<Step> step = scheduler_.plan();
    launch_copies();
    for (Pull& pull : scheduler_.take_pulls()) {
      report_.pulls.push_back(std::move(pull));
      has_news_ = true;
    }
    if (!step) return;
    if (copies_committed_ < copies_launched_) commit_copies(mover().last_batch_before(*step));
    for (const RequestId id : scheduler_.take_started()) {
      masks_.begin({.id = id});
      report_.started.push_back(id);
      has_news_ = true;
    }
    for (const auto& [slot, adapter] : scheduler_.take_loads())
      executable_->load_adapter(slot, *adapter);
    executable_->launch(*step);
    in_flight_.push_back({count_tokens(step->spans), Clock::now()});
    awaits_masks_ = step->masks > 0;
  }
}

void StepLoop::launch_copies() {
  while (std::optional<PageMover::Copies> next = mover().take_copies()) {
    ++copies_launched_;
    executable_->copy_pages(std::move(next->pages),
                            [copies = copies_, post = post_, on_moved = std::move(next->on_moved)](
                                std::optional<std::string> fault) {
                              if (on_moved) on_moved(!fault);
                              copies->note(std::move(fault));
                              post([](StepLoop&) {});  // It may be asleep.
                            });
  }
}

void StepLoop::commit_copies(uint64_t least) {
  for (const uint64_t made = copies_->await(least); copies_committed_ < made; ++copies_committed_) {
    mover().commit_copies();
    has_news_ = true;
  }
}

// Supplying masks is a stage of its own, so that the next step is launched before the wait.
void StepLoop::advance_oldest() {
  if (awaits_masks_ && (is_pipeline_ || in_flight_.size() == 1)) {
    supply_masks();
  } else {
    collect();
  }
  send();
}

void StepLoop::supply_masks() {
  awaits_masks_ = false;
  executable_->supply_masks([this](std::span<uint32_t> masks) {
    const auto deadline = MaskWorkers::Clock::now() + MaskWorkers::kPatience;
    for (const auto [id, count] : scheduler_.masked_requests()) {
      const std::span own = masks.first(size_t{1} * count * mask_words_);
      masks = masks.subspan(own.size());
      std::ranges::fill(own, ~0U);
      auto [late, fault] = masks_.take(id, deadline, own);
      if (late) scheduler_.postpone(id);
      if (fault) end_stuck(id, std::move(*fault));
    }
  });
}

void StepLoop::collect() {
  const StepResult result = executable_->collect();
  const Clock::time_point began = std::max(in_flight_.front().time, last_collected_);
  last_collected_ = Clock::now();
  std::vector<Update> updates =
      scheduler_.commit(result, std::chrono::duration<double>(last_collected_ - began).count());
  report_.step_tokens = in_flight_.front().tokens;
  in_flight_.pop_front();
  has_news_ = true;
  for (Update& update : updates) {
    const RequestId id = update.id;
    std::optional<std::string> fault = masks_.vet(update);
    if (fault) update.finish.reset();
    if (!fault && !update.finish) masks_.begin(update);
    if (!fault || !update.tokens.empty() || update.leased_tokens) note(std::move(update));
    if (fault) end_stuck(id, std::move(*fault));
  }
}

void StepLoop::end_stuck(RequestId id, std::string fault) {
  scheduler_.abort(id);
  note({.id = id, .finish = Finish::stuck, .fault = std::move(fault)});
}

void StepLoop::note(Update update) {
  if (update.finish) masks_.remove(update.id);
  report_.updates.push_back(std::move(update));
  has_news_ = true;
}

void StepLoop::send() {
  if (!std::exchange(has_news_, false)) return;
  report_.time = Clock::now();
  report_.blocks = mover().log().take();
  report_.statistics = scheduler_.statistics();
  listener_(std::exchange(report_, {}));
}

}  // namespace quire::engine
