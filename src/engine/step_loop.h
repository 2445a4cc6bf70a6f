#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "engine/copy_tracker.h"
#include "engine/engine.h"
#include "engine/mask_workers.h"
#include "engine/scheduler.h"

namespace quire::engine {

// Moves steps between the scheduler and an executable. It lives on the engine's thread.
class StepLoop {
 public:
  using Command = std::function<void(StepLoop&)>;

  // `post` is called on other threads, and has its argument called on the engine's.
  StepLoop(std::unique_ptr<Executable> executable, const SchedulerConfig& config,
           Engine::Listener listener, std::function<void(Command)> post);

  void add(Request request);
  void abort(RequestId id);
  // As the Engine's.
  void allow_pull(RequestId id) { scheduler_.allow_pull(id); }
  void end_pull(RequestId id, bool succeeded);
  void fail(RequestId id, std::string fault);
  void end_lease(RequestId id);
  PageMover& mover() { return scheduler_.mover(); }

  // Launches what can be launched, and sees the oldest step one stage further. Returns false if
  // there is nothing to do until one of the calls above.
  bool advance();

  bool reset_prefix_cache();
  void replace(std::unique_ptr<Executable> executable);

  // Waits for the steps and the copies in flight.
  void drain();

 private:
  using Clock = std::chrono::steady_clock;

  struct Launched {
    int tokens;
    Clock::time_point time;
  };

  void launch_steps();
  void launch_copies();
  void commit_copies(uint64_t least);
  void supply_masks();
  void collect();
  void advance_oldest();
  void note(Update update);
  void end_stuck(RequestId id, std::string fault);
  void send();

  std::unique_ptr<Executable> executable_;  // Null while the engine sleeps.
  int mask_words_;
  bool is_pipeline_;
  std::function<void(Command)> post_;
  Engine::Listener listener_;
  Scheduler scheduler_;
  MaskWorkers masks_;
  std::deque<Launched> in_flight_;
  Clock::time_point last_collected_;
  bool awaits_masks_ = false;  // The newest step does.
  std::shared_ptr<CopyTracker> copies_ = std::make_shared<CopyTracker>();
  uint64_t copies_launched_ = 0;
  uint64_t copies_committed_ = 0;
  Report report_;
  bool has_news_ = false;
};

}  // namespace quire::engine
