#include "engine/engine.h"

#include <exception>
#include <future>
#include <utility>

#include <pthread.h>

#include "base/error.h"
#include "engine/step_loop.h"

namespace quire::engine {

Engine::Engine(std::unique_ptr<Executable> executable, const SchedulerConfig& config,
               Listener listener)
    : thread_(&Engine::run, this, std::move(executable), config, std::move(listener)) {
  // Setting up takes locks in OpenSSL, which would stay taken in a child that was forked meanwhile.
  is_set_up_.wait();
}

Engine::~Engine() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Engine::submit(std::vector<Request> requests) {
  post([requests = std::move(requests)](StepLoop& loop) mutable {
    for (Request& request : requests) loop.add(std::move(request));
  });
}

void Engine::abort(RequestId id) {
  post([id](StepLoop& loop) { loop.abort(id); });
}

void Engine::fail(std::string reason) {
  post([reason = std::move(reason)](StepLoop&) { throw Error("{}", reason); });
}

void Engine::export_pages(RequestId id, std::vector<int> parts, std::span<std::byte> bytes,
                          Moved on_moved) {
  post([=, parts = std::move(parts), on_moved = std::move(on_moved)](StepLoop& loop) {
    loop.mover().export_pages(id, parts, bytes, on_moved);
  });
}

void Engine::end_lease(RequestId id) {
  post([id](StepLoop& loop) { loop.end_lease(id); });
}

void Engine::allow_pull(RequestId id) {
  post([id](StepLoop& loop) { loop.allow_pull(id); });
}

void Engine::import_pages(RequestId id, Range pages, std::span<const std::byte> bytes,
                          Moved on_moved) {
  post([=, on_moved = std::move(on_moved)](StepLoop& loop) {
    loop.mover().import_pages(id, pages, bytes, on_moved);
  });
}

void Engine::end_pull(RequestId id, bool succeeded, std::optional<std::string> fault) {
  post([id, succeeded, fault = std::move(fault)](StepLoop& loop) {
    loop.end_pull(id, succeeded);
    if (fault) loop.fail(id, *fault);
  });
}

bool Engine::reset_prefix_cache() {
  bool done = false;
  call([&](StepLoop& loop) { done = loop.reset_prefix_cache(); });
  return done;
}

void Engine::replace(std::unique_ptr<Executable> executable) {
  call([&](StepLoop& loop) { loop.replace(std::move(executable)); });
}

void Engine::post(Command command) {
  {
    const std::scoped_lock lock(mutex_);
    if (stopping_) return;
    commands_.push_back(std::move(command));
  }
  wake_.notify_one();
}

void Engine::call(const Command& command) {
  auto promise = std::make_shared<std::promise<void>>();
  std::future<void> done = promise->get_future();
  post([&command, promise = std::move(promise)](StepLoop& loop) {
    command(loop);
    promise->set_value();
  });
  try {
    done.get();
  } catch (const std::future_error&) {  // The command was dropped.
    throw Error("the engine has failed");
  }
}

// Nothing once the engine is stopping.
std::optional<std::vector<Engine::Command>> Engine::take_commands(bool wait) {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [&] { return !wait || stopping_ || !commands_.empty(); });
  if (stopping_) return std::nullopt;
  return std::exchange(commands_, {});
}

void Engine::run(std::unique_ptr<Executable> executable, const SchedulerConfig& config,
                 const Listener& listener) {
  pthread_setname_np(pthread_self(), "quire-engine");
  StepLoop loop(std::move(executable), config, listener,
                [this](Command command) { post(std::move(command)); });
  is_set_up_.count_down();
  try {
    bool busy = false;
    while (const auto commands = take_commands(!busy)) {
      for (const Command& command : *commands) command(loop);
      busy = loop.advance();
    }
    loop.drain();
  } catch (const std::exception& fault) {
    listener({.time = std::chrono::steady_clock::now(), .failure = fault.what()});
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
    commands_.clear();
  }
}

}  // namespace quire::engine
