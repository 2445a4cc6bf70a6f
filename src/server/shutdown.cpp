#include "server/shutdown.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "base/log.h"

namespace quire::server {
namespace {

// Time for open requests to get their errors, and for a probe to see the 503.
constexpr std::chrono::seconds kFailureGrace{2};

class Hook {
 public:
  void set(std::function<void()> action) {
    const std::scoped_lock lock(mutex_);
    action_ = std::move(action);
  }

  void run() {
    const std::scoped_lock lock(mutex_);
    if (action_) action_();
  }

 private:
  std::mutex mutex_;
  std::function<void()> action_;
};

Hook wind_down_hook;
Hook clean_up_hook;
std::atomic<int> exit_status = EXIT_SUCCESS;

[[noreturn]] void exit_now() {
  clean_up_hook.run();
  std::_Exit(exit_status);
}

const char* await_signal(const sigset_t& signals) {
  int received = 0;
  sigwait(&signals, &received);
  return received == SIGINT ? "SIGINT" : "SIGTERM";
}

}  // namespace

void exit_on_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals] {
    log::info("Stopping on {}", await_signal(signals));
    std::thread([] {
      wind_down_hook.run();
      exit_now();
    }).detach();
    log::info("Stopping at once on {}", await_signal(signals));
    exit_now();
  }).detach();
}

void before_stopping(std::function<void()> wind_down) { wind_down_hook.set(std::move(wind_down)); }

void before_exit(std::function<void()> clean_up) { clean_up_hook.set(std::move(clean_up)); }

void exit_after_failure(const std::string& reason) {
  log::error("The engine has failed, and the server will exit: {}", reason);
  exit_status = EXIT_FAILURE;
  std::thread([] {
    std::this_thread::sleep_for(kFailureGrace);
    exit_now();
  }).detach();
}

}  // namespace quire::server
