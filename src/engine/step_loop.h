#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "engine/engine.h"
#include "engine/mask_workers.h"
#include "engine/scheduler.h"

namespace quire::engine {

// Moves steps between the scheduler and an executable. It lives on the engine's thread.
class StepLoop {
 public:
  // `on_mask_ready` is called on another thread, and asks for a call of resume().
  StepLoop(std::unique_ptr<Executable> executable, const SchedulerConfig& config,
           Engine::Listener listener, std::function<void(RequestId)> on_mask_ready);

  void add(Request request);
  void abort(RequestId id);
  void resume(RequestId id) { scheduler_.resume(id); }

  // Launches what can be launched, and sees the oldest step one stage further. Returns false if
  // there is nothing to do until one of the calls above.
  bool advance();

  bool reset_prefix_cache();
  void replace(std::unique_ptr<Executable> executable);

  // Waits for the steps in flight.
  void drain();

 private:
  using Clock = std::chrono::steady_clock;

  struct Launched {
    int tokens;
    Clock::time_point time;
  };

  void launch_steps();
  void supply_masks();
  void collect();
  void advance_oldest();
  void note(Update update);
  void end_stuck(RequestId id, std::string fault);
  void send();

  std::unique_ptr<Executable> executable_;  // Null while the engine sleeps.
  int mask_words_;
  Engine::Listener listener_;
  Scheduler scheduler_;
  MaskWorkers masks_;
  std::deque<Launched> in_flight_;
  Clock::time_point last_collected_;
  bool awaits_masks_ = false;  // The newest step does.
  Report report_;
  bool has_news_ = false;
};

}  // namespace quire::engine
