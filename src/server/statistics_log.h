#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <thread>

#include "serving/activity.h"

namespace quire::server {

// Logs a line of figures for each interval in which the engine worked, and sleeps while it is idle.
class StatisticsLog {
 public:
  StatisticsLog(int replica, std::chrono::milliseconds interval);

  void record(const serving::Activity& activity);

 private:
  struct Totals {
    engine::Statistics engine;
    int64_t prompt_tokens = 0;
    int64_t output_tokens = 0;
  };

  void run(const std::stop_token& stop);
  void write(const Totals& before, const Totals& after, double seconds);

  int replica_;
  std::chrono::milliseconds interval_;
  double hit_rate_ = 0;  // In the last interval that looked anything up.

  std::mutex mutex_;
  std::condition_variable_any wake_;
  Totals totals_;
  bool busy_ = false;
  std::jthread thread_;
};

}  // namespace quire::server
