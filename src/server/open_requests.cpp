#include "server/open_requests.h"

#include <memory>
#include <utility>
#include <vector>

#include "base/log.h"
#include "server/errors.h"

namespace quire::server {
namespace {

using serving::Output;

// For the transport to send the endings. Only a client that does not read uses it up.
constexpr std::chrono::milliseconds kSendingTime{250};

// Ends a stream without the engine, whose step may have minutes to go.
class InterruptibleSink {
 public:
  InterruptibleSink(size_t choices, serving::Service::Sink sink)
      : sink_(std::move(sink)), ended_(choices), open_(choices) {}

  void take(Output output) {
    const std::scoped_lock lock(mutex_);
    if (open_ > 0) pass(std::move(output));
  }

  void interrupt() {
    const std::scoped_lock lock(mutex_);
    for (int choice = 0; open_ > 0; ++choice) {
      if (ended_[choice]) continue;
      pass({.choice = choice,
            .ending = serving::Ending{serving::Ending::Reason::aborted},
            .last = open_ == 1});
    }
  }

 private:
  void pass(Output output) {
    if (output.ending) {
      ended_[output.choice] = true;
      --open_;
    }
    sink_(std::move(output));
  }

  std::mutex mutex_;
  serving::Service::Sink sink_;
  std::vector<bool> ended_;
  size_t open_;
};

}  // namespace

void OpenRequests::add(http::Exchange& exchange, bool is_work) {
  const std::scoped_lock lock(mutex_);
  entries_.emplace(&exchange.request(), Entry{&exchange, is_work});
  if (is_work) ++load_;
}

void OpenRequests::remove(http::Exchange& exchange) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.extract(&exchange.request());
  if (entry && entry.mapped().is_work) --load_;
  if (entries_.empty()) emptied_.notify_all();
}

serving::Service::Sink OpenRequests::interruptible(const http::Request& request, size_t choices,
                                                   serving::Service::Sink sink) {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(&request);
  if (entry == entries_.end()) return sink;
  auto shared = std::make_shared<InterruptibleSink>(choices, std::move(sink));
  entry->second.end_stream = [weak = std::weak_ptr(shared)] {
    if (const auto stream = weak.lock()) stream->interrupt();
  };
  return [shared](Output output) { shared->take(std::move(output)); };
}

void OpenRequests::drain(std::chrono::milliseconds patience) {
  draining_ = true;
  std::unique_lock lock(mutex_);
  const auto all_closed = [this] { return entries_.empty(); };
  if (patience.count() > 0 && !all_closed()) {
    log::info("Waiting up to {:g} s for open requests: {}",
              std::chrono::duration<double>(patience).count(), entries_.size());
  }
  if (emptied_.wait_for(lock, patience, all_closed)) return;
  log::info("Cutting off open requests: {}", entries_.size());
  for (const auto& [request, entry] : entries_) {
    if (!entry.exchange->answered()) {
      turn_away(*entry.exchange);
    } else if (entry.end_stream) {
      entry.end_stream();
    }
  }
  emptied_.wait_for(lock, kSendingTime, all_closed);
}

void OpenRequests::turn_away(http::Exchange& exchange) {
  exchange.add_header("Retry-After", "1");
  refuse(exchange, Problem::plain(503, "The server is shutting down."));
}

}  // namespace quire::server
