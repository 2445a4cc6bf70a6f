#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

namespace quire::server {

// Threads for what may take long, such as tokenizing, so that it holds up no stream and no probe.
class Workers {
 public:
  explicit Workers(int count);

  // `task` does not throw.
  void run(std::function<void()> task);

 private:
  void work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<std::function<void()>> tasks_;
  std::vector<std::jthread> threads_;
};

// Each kind of work has its own queue, so that a flood of one does not hold up the others.
struct Lanes {
  Workers small_bodies{8};
  Workers large_bodies{2};  // Few, because reading a body takes many times its size in memory.
  Workers grammars{2};
  Workers replies{4};
};

}  // namespace quire::server
