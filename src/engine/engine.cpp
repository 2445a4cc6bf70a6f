#include "engine/engine.h"

#include <deque>
#include <exception>
#include <iterator>
#include <utility>

#include <pthread.h>

#include "engine/scheduler.h"

namespace quire::engine {
namespace {

int count_tokens(const Step& step) {
  int tokens = 0;
  for (const Span& span : step.spans) tokens += span.length;
  return tokens;
}

}  // namespace

Engine::Engine(std::unique_ptr<Executable> executable, const SchedulerConfig& config,
               Listener listener)
    : executable_(std::move(executable)), config_(config), listener_(std::move(listener)) {
  thread_ = std::thread([this] {
    pthread_setname_np(pthread_self(), "quire-engine");
    try {
      run_steps();
    } catch (const std::exception& fault) {
      listener_({.time = std::chrono::steady_clock::now(), .failure = fault.what()});
    }
  });
}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    inbox_.stopping = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Engine::submit(std::vector<Request> requests) {
  {
    const std::lock_guard lock(mutex_);
    std::move(requests.begin(), requests.end(), std::back_inserter(inbox_.requests));
  }
  wake_.notify_one();
}

void Engine::abort(RequestId id) {
  {
    const std::lock_guard lock(mutex_);
    inbox_.aborts.push_back(id);
  }
  wake_.notify_one();
}

Engine::Inbox Engine::take_inbox(bool wait) {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [&] {
    return !wait || inbox_.stopping || !inbox_.requests.empty() || !inbox_.aborts.empty();
  });
  return std::exchange(inbox_, {});
}

void Engine::run_steps() {
  Scheduler scheduler(config_);
  std::deque<int> tokens_in_flight;
  const auto send = [&](Report report) {
    report.time = std::chrono::steady_clock::now();
    report.statistics = scheduler.statistics();
    listener_(std::move(report));
  };

  while (true) {
    Inbox inbox = take_inbox(scheduler.idle());
    if (inbox.stopping) break;
    Report changes;
    for (Request& request : inbox.requests) scheduler.add(std::move(request));
    for (const RequestId id : inbox.aborts) {
      if (std::optional<Update> last = scheduler.abort(id))
        changes.updates.push_back(std::move(*last));
    }

    while (const std::optional<Step> step = scheduler.plan()) {
      executable_->launch(*step);
      tokens_in_flight.push_back(count_tokens(*step));
    }
    // Sent before the wait, which may be long.
    changes.started = scheduler.take_started();
    if (!inbox.requests.empty() || !changes.updates.empty() || !changes.started.empty()) {
      send(std::move(changes));
    }

    if (tokens_in_flight.empty()) continue;
    send({.updates = scheduler.commit(executable_->collect()),
          .step_tokens = tokens_in_flight.front()});
    tokens_in_flight.pop_front();
  }
  for (; !tokens_in_flight.empty(); tokens_in_flight.pop_front()) executable_->collect();
}

}  // namespace quire::engine
