#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "server/http/exchange.h"
#include "serving/service.h"

namespace quire::server {

// The requests whose answers have not been sent in full. Safe on any thread.
class OpenRequests {
 public:
  // The exchange lives until it is removed. `is_work` counts it as load.
  void add(http::Exchange& exchange, bool is_work);
  void remove(http::Exchange& exchange);

  int load() const { return load_; }

  // The same sink, for a stream of so many choices, which draining can now bring to an end.
  serving::Service::Sink interruptible(const http::Request& request, size_t choices,
                                       serving::Service::Sink sink);

  // Once this is true, no more work should be let in.
  bool draining() const { return draining_; }

  // Waits until no request is open. After `patience`, streams end as aborted, and all else gets
  // 503.
  void drain(std::chrono::milliseconds patience);

  static void turn_away(http::Exchange& exchange);

 private:
  struct Entry {
    http::Exchange* exchange;
    bool is_work;
    std::function<void()> end_stream;
  };

  std::mutex mutex_;
  std::condition_variable emptied_;
  std::unordered_map<const http::Request*, Entry> entries_;
  std::atomic<int> load_ = 0;
  std::atomic<bool> draining_ = false;
};

}  // namespace quire::server
