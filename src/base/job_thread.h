#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <thread>

namespace quire {

// Runs jobs in the order of their times, on a thread of its own. Before it ends, it runs those that
// are due.
class JobThread {
 public:
  using Job = std::function<void()>;
  using Clock = std::chrono::steady_clock;

  JobThread();
  ~JobThread();

  void add(Job job, Clock::duration delay = {});

  // Adds a job from any thread. It may outlive this, and then does nothing.
  std::function<void(Job)> poster() const;

  // A callback that calls `handler` as a job, with the same arguments.
  template <typename Handler>
  auto relay(Handler handler) const {
    return [post = poster(), handler = std::move(handler)](auto... arguments) {
      post([handler, ... arguments = std::move(arguments)]() mutable {
        handler(std::move(arguments)...);
      });
    };
  }

 private:
  struct Queue;

  std::shared_ptr<Queue> queue_;
  std::thread thread_;
};

}  // namespace quire
