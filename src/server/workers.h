#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <thread>
#include <vector>

namespace quire::server {

// Threads for what may take long, such as tokenizing, so that it holds up no stream and no probe.
class Workers {
 public:
  explicit Workers(int count, int most_aside = 0);
  ~Workers();

  // While this lasts, the task that made it does not count against its workers, so others need not
  // wait for its downloads or its decoding. Past `most_aside` tasks at once, it has no effect.
  class Aside {
   public:
    explicit Aside(bool is_wanted = true);
    Aside(const Aside&) = delete;
    ~Aside();

   private:
    Workers* workers_ = nullptr;
  };

  // `task` does not throw. Tasks with one key run in turn, and so take up one thread.
  void run(std::function<void()> task, std::optional<size_t> key = {});

 private:
  struct Task {
    std::function<void()> run;
    std::optional<size_t> key;
  };

  void add_thread();
  void work(const std::stop_token& stop);
  void release(size_t key);

  int count_;
  int most_aside_;
  int busy_ = 0;
  int aside_ = 0;
  bool is_closing_ = false;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<Task> tasks_;
  std::map<size_t, std::deque<Task>> followers_;  // Of the task in tasks_, or running, with a key.
  std::vector<std::jthread> threads_;
};

// Each kind of work has its own queue, so that a flood of one does not hold up the others.
struct Lanes {
  Workers small_bodies{8, 1024};
  // Few, because reading a body takes many times its size in memory.
  Workers large_bodies{2, 128};
  Workers grammars{2};
  Workers replies{4};
};

}  // namespace quire::server
