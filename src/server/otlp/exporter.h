#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <stop_token>
#include <string_view>
#include <thread>
#include <vector>

#include "server/otlp/settings.h"
#include "server/otlp/span.h"

namespace quire::server::otlp {

// Sends spans to a collector in batches, on a thread that sleeps while there are none.
class Exporter {
 public:
  explicit Exporter(Settings settings);

  bool samples(const Parent& parent) const { return settings_.sampler.keeps(parent); }

  // Never waits. If the collector has fallen far behind, the span is dropped.
  void add(Span span);

  // From now on spans are sent at once. Waits for those that there are, but only so long.
  void flush(std::chrono::milliseconds patience);

 private:
  void run(const std::stop_token& stop);
  void send(const std::vector<Span>& batch);
  void report_loss(size_t spans, std::string_view cause);

  Settings settings_;
  size_t lost_ = 0;
  std::chrono::steady_clock::time_point next_warning_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Span> queue_;
  size_t overflow_ = 0;
  bool sending_ = false;
  bool flushing_ = false;
  std::jthread thread_;
};

}  // namespace quire::server::otlp
