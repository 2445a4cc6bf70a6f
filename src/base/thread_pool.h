#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/affinity.h"

namespace quire {

// Runs loops of short tasks on several threads, the caller's among them.
//
// Each thread starts on its own stretch of the loop, so that it streams through memory and contends
// for no counter, and then takes tasks from the far end of the others' stretches. A loop waits for
// its tasks, never for its threads, so one that the system has set aside holds nothing up.
class ThreadPool {
 public:
  // The threads are dealt to `processors`, if there are any, and stay there.
  explicit ThreadPool(int threads, std::vector<int> processors = {});
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return static_cast<int>(stretches_.size()); }

  // For the caller to hold while it runs loops.
  Pin pin_caller() const { return Pin(processor_of(0)); }

  // Calls `task(index, thread)` for each index below `count`, and waits. Calls that overlap differ
  // in `thread`, which is below size(). If a task throws, those not yet begun are skipped and the
  // exception is thrown here. One loop runs at a time.
  template <typename Task>
  void for_each(int count, const Task& task) {
    run(count, {&task, [](const void* context, int index, int thread) {
                  (*static_cast<const Task*>(context))(index, thread);
                }});
  }

 private:
  static constexpr size_t kApart = 128;  // Cache lines are fetched in pairs.

  struct Loop {
    const void* context;
    void (*call)(const void* context, int index, int thread);
  };

  // The tasks that nobody has begun, of one thread's share.
  class alignas(kApart) Stretch {
   public:
    void assign(int first, int end);
    std::optional<int> take(bool from_front);

   private:
    struct alignas(uint64_t) Bounds {
      int32_t first;
      int32_t end;
    };
    std::atomic<Bounds> bounds_{};
  };

  // A place to wait for a change in atomic variables: by spinning at first, then asleep.
  class alignas(kApart) WaitingRoom {
   public:
    template <typename Condition>
    void wait_until(const Condition& holds);
    void wake_all();

   private:
    std::atomic<int> sleepers_ = 0;
    std::mutex mutex_;
    std::condition_variable changed_;
  };

  std::optional<int> processor_of(int thread) const;
  void run(int count, Loop loop);
  void serve(int thread);
  void work(int thread);
  void attempt(int index, int thread);
  void stop();

  std::vector<int> processors_;
  std::vector<Stretch> stretches_;
  std::vector<std::thread> workers_;
  WaitingRoom idle_workers_;
  WaitingRoom caller_;

  alignas(kApart) std::atomic<uint64_t> loops_begun_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> failed_ = false;
  Loop loop_{};  // Read only by a thread that holds a task, which keeps the loop from ending.
  std::exception_ptr failure_;

  alignas(kApart) std::atomic<int> unfinished_ = 0;
};

}  // namespace quire
