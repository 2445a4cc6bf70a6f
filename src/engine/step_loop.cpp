#include "engine/step_loop.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace quire::engine {
namespace {

int count_tokens(const Step& step) {
  int tokens = 0;
  for (const Span& span : step.spans) tokens += span.length;
  return tokens;
}

}  // namespace

StepLoop::StepLoop(std::unique_ptr<Executable> executable, const SchedulerConfig& config,
                   Engine::Listener listener, std::function<void(RequestId)> on_mask_ready)
    : executable_(std::move(executable)),
      mask_words_(mask_words(config.vocab_size)),
      listener_(std::move(listener)),
      scheduler_(config),
      masks_(config.vocab_size, std::move(on_mask_ready)) {}

void StepLoop::add(Request request) {
  has_news_ = true;
  if (!executable_) return note({.id = request.id, .finish = Finish::aborted});
  if (request.constraint) masks_.add(request.id, request.constraint);
  scheduler_.add(std::move(request));
}

void StepLoop::abort(RequestId id) {
  if (std::optional<Update> last = scheduler_.abort(id)) note(std::move(*last));
}

bool StepLoop::advance() {
  launch_steps();
  send();  // Before the wait, which may be long.
  if (tokens_in_flight_.empty()) return false;
  advance_oldest();
  return true;
}

void StepLoop::drain() {
  while (!tokens_in_flight_.empty()) advance_oldest();
}

bool StepLoop::reset_prefix_cache() {
  drain();  // A request that has just ended keeps its pages until then.
  return scheduler_.reset_prefix_cache();
}

void StepLoop::replace(std::unique_ptr<Executable> executable) {
  for (Update& last : scheduler_.abort_all()) note(std::move(last));
  QUIRE_CHECK(reset_prefix_cache());
  scheduler_.forget_adapters();
  executable_ = std::move(executable);
  has_news_ = true;
}

void StepLoop::launch_steps() {
  while (!awaits_masks_) {
    const std::optional<Step> step = scheduler_.plan();
    if (!step) return;
    for (const RequestId id : scheduler_.take_started()) {
      masks_.begin(id);
      report_.started.push_back(id);
      has_news_ = true;
    }
    for (const auto& [slot, adapter] : scheduler_.take_loads())
      executable_->load_adapter(slot, *adapter);
    executable_->launch(*step);
    tokens_in_flight_.push_back(count_tokens(*step));
    awaits_masks_ = step->masks > 0;
  }
}

// Supplying masks is a stage of its own, so that the next step is launched before the wait.
void StepLoop::advance_oldest() {
  if (awaits_masks_ && tokens_in_flight_.size() == 1) {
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
    for (const RequestId id : scheduler_.masked_requests()) {
      const std::span mask = masks.first(mask_words_);
      masks = masks.subspan(mask_words_);
      auto [late, fault] = masks_.take(id, deadline, mask);
      if (late || fault) std::ranges::fill(mask, ~0U);
      if (late) scheduler_.postpone(id);
      if (fault) end_stuck(id, std::move(*fault));
    }
  });
}

void StepLoop::collect() {
  std::vector<Update> updates = scheduler_.commit(executable_->collect());
  report_.step_tokens = tokens_in_flight_.front();
  tokens_in_flight_.pop_front();
  has_news_ = true;
  for (Update& update : updates) {
    if (!update.tokens.empty() && !masks_.allowed(update.id, update.tokens.back().token)) {
      end_stuck(update.id,
                "The request's constraints leave only tokens that it bans, such as a stop token "
                "before its minimum length.");
      continue;
    }
    if (!update.finish) masks_.begin(update.id, update.tokens.back().token);
    note(std::move(update));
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
  report_.time = std::chrono::steady_clock::now();
  report_.statistics = scheduler_.statistics();
  listener_(std::exchange(report_, {}));
}

}  // namespace quire::engine
