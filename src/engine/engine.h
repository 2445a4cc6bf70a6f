#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <latch>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/block_events.h"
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
  std::vector<Pull> pulls;
  std::vector<BlockEvent> blocks;
  // The device failed, for this reason. No report follows, and open requests get no more updates.
  std::optional<std::string> failure;
};

class StepLoop;

// Runs the scheduler and an executable on a thread of its own, which sleeps when there is no work.
class Engine {
 public:
  // Called on the engine's thread, where any delay holds up the next step.
  using Listener = std::function<void(Report)>;

  // The executable's cache is allocated, with `config.pages` pages.
  Engine(std::unique_ptr<Executable> executable, const SchedulerConfig& config, Listener listener);
  // Waits for the steps in flight. Requests that are still open then get no last update.
  ~Engine();

  // Both may be called from any thread, the listener's too, and return at once.
  // Requests that are submitted together are queued together. No id is used twice.
  void submit(std::vector<Request> requests);
  // The request ends with Finish::aborted, unless it has ended already.
  void abort(RequestId id);

  // The device is lost. Like the next few, it may be called from any thread.
  void fail(std::string reason);

  // For a request that leases or pulls, which may have ended by now. `bytes` holds whole pages and
  // lasts as long as `on_moved`, which is told on any thread whether they were moved. If the engine
  // has failed, it is destroyed unheard.
  using Moved = std::function<void(bool)>;
  void export_pages(RequestId id, std::vector<int> parts, std::span<std::byte> bytes,
                    Moved on_moved);
  void end_lease(RequestId id);
  void allow_pull(RequestId id);
  // `pages` counts among those of the Pull.
  void import_pages(RequestId id, Range pages, std::span<const std::byte> bytes, Moved on_moved);
  // Unless it has succeeded, the request computes the pages, or ends with the fault if there is
  // one.
  void end_pull(RequestId id, bool succeeded, std::optional<std::string> fault = {});

  // These two wait for the engine's thread, so the listener may not call them. They throw an Error
  // if the device has failed.
  // Forgets all cached prefixes. Fails while a request is running.
  bool reset_prefix_cache();
  // Aborts every request and destroys the executable. With null, new requests are aborted too.
  void replace(std::unique_ptr<Executable> executable);

 private:
  using Command = std::function<void(StepLoop&)>;

  void post(Command command);
  void call(const Command& command);
  std::optional<std::vector<Command>> take_commands(bool wait);
  void run(std::unique_ptr<Executable> executable, const SchedulerConfig& config,
           const Listener& listener);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Command> commands_;
  bool stopping_ = false;
  std::latch is_set_up_{1};
  std::thread thread_;
};

}  // namespace quire::engine
