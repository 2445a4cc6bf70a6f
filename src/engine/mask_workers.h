#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "engine/request.h"

namespace quire::engine {

// Computes each constrained request's next masks as soon as its last token is known, which is while
// the model runs the step that will need them. There is one for the next token, and one for
// the token after each draft. One thread calls it.
class MaskWorkers {
 public:
  using Clock = std::chrono::steady_clock;

  // How long a step waits for its masks. It does not wait at all for a request whose last mask
  // took longer than this.
  static constexpr std::chrono::milliseconds kPatience{20};

  // `on_ready` is called, on a worker, once a mask that was late is there.
  MaskWorkers(int vocab_size, std::function<void(RequestId)> on_ready);

  void add(RequestId id, std::shared_ptr<Constraint> constraint);
  void remove(RequestId id) { tasks_.erase(id); }

  // Begins the masks that follow an update, which is empty at the start. Both this and `vet` pass
  // over a request that has no constraint.
  void begin(const Update& update);

  // Drops the update's tokens from the first on that the masks last taken left out, and says why.
  std::optional<std::string> vet(Update& update) const;

  struct Outcome {
    bool late = false;
    std::optional<std::string> fault;
  };

  // `out` is left as it is past the masks that there are, and unless the outcome is empty.
  Outcome take(RequestId id, Clock::time_point deadline, std::span<uint32_t> out);

 private:
  // A worker owns it from begin() until `ready`.
  struct Task {
    RequestId id;
    std::shared_ptr<Constraint> constraint;
    std::vector<TokenId> drawn;
    std::vector<TokenId> drafts;
    std::vector<uint32_t> masks;
    std::optional<std::string> fault;
    // Guarded by the mutex.
    bool ready = false;
    bool slow = false;
    bool missed = false;
  };

  void work(const std::stop_token& stop);
  void compute(Task& task) const;
  std::span<const uint32_t> add_mask(Task& task) const;

  int vocab_size_;
  std::function<void(RequestId)> on_ready_;
  std::unordered_map<RequestId, std::shared_ptr<Task>> tasks_;
  std::mutex mutex_;
  std::condition_variable_any queued_;
  std::condition_variable finished_;
  std::deque<std::weak_ptr<Task>> queue_;
  std::deque<std::weak_ptr<Task>> slow_queue_;  // Of those whose last mask was slow.
  int slow_running_ = 0;
  std::vector<std::jthread> threads_;  // Started by the first constraint.
};

}  // namespace quire::engine
