#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/request.h"
#include "engine/scheduler_config.h"
#include "program/backend.h"

namespace quire::engine {

// What happened since the last report: one follows each step, and each change in the queues.
struct Report {
  std::chrono::steady_clock::time_point time;
  std::vector<RequestId> started;  // Left the queue for the first time.
  std::vector<Update> updates;
  int step_tokens = 0;  // Run by the step that ended, if one did.
  Statistics statistics;
  // The device failed, for this reason. No report follows, and open requests get no more updates.
  std::optional<std::string> failure;
};

// Runs the scheduler and an executable on a thread of its own, which sleeps when there is no work.
class Engine {
 public:
  // Called on the engine's thread, where any delay holds up the next step.
  using Listener = std::function<void(Report)>;

  // The executable's cache is allocated, with `config.pages` pages.
  Engine(std::unique_ptr<Executable> executable, const SchedulerConfig& config, Listener listener);
  // Waits for the steps in flight. Open requests get no more updates.
  ~Engine();

  // Both may be called from any thread, the listener's too, and return at once.
  // Requests that are submitted together are queued together. No id is used twice.
  void submit(std::vector<Request> requests);
  // The request ends with Finish::aborted, unless it has ended already.
  void abort(RequestId id);

 private:
  struct Inbox {
    std::vector<Request> requests;
    std::vector<RequestId> aborts;
    bool stopping = false;
  };

  Inbox take_inbox(bool wait);
  void run_steps();

  std::unique_ptr<Executable> executable_;
  SchedulerConfig config_;
  Listener listener_;
  std::mutex mutex_;
  std::condition_variable wake_;
  Inbox inbox_;
  std::thread thread_;
};

}  // namespace quire::engine
