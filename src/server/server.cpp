#include "server/server.h"

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <thread>

#include <sys/resource.h>

#include "base/log.h"
#include "server/http/port.h"
#include "server/http/transport.h"
#include "server/metrics.h"
#include "server/router.h"
#include "server/workers.h"

namespace quire::server {
namespace {

// Time for open requests to get their errors, and for a probe to see the 503.
constexpr std::chrono::seconds kFailureGrace{2};

// A step cannot be interrupted and a download can be resumed, so nothing is worth waiting for.
void exit_on_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals] {
    int received = 0;
    sigwait(&signals, &received);
    log::info("Stopping on {}", received == SIGINT ? "SIGINT" : "SIGTERM");
    std::_Exit(EXIT_SUCCESS);
  }).detach();
}

void exit_after_failure(const std::string& reason) {
  log::error("The engine has failed, and the server will exit: {}", reason);
  std::thread([] {
    std::this_thread::sleep_for(kFailureGrace);
    std::_Exit(EXIT_FAILURE);
  }).detach();
}

// The usual soft limit of 1024 descriptors is fewer than the streams that one device can serve.
void allow_many_connections() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void warn_if_open(const Options& options) {
  const bool everywhere = options.host.empty() || options.host == "0.0.0.0" || options.host == "::";
  if (everywhere && options.api_keys.empty()) {
    log::warning(
        "The server will listen on all interfaces with no API key, so anyone who can reach this "
        "machine can use it. Set --api-key, or --host 127.0.0.1.");
  }
}

}  // namespace

void serve(const serving::Options& serving_options, const Options& options) {
  serve([&] { return std::make_unique<serving::Service>(serving_options); },
        serving_options.engine.model.name, options);
}

void serve(const Loader& load, const std::string& model, Options options) {
  const auto start = serving::Clock::now();
  exit_on_signals();
  allow_many_connections();
  if (options.model_names.empty()) options.model_names = {model};
  ApiKeys keys(options.api_keys);
  warn_if_open(options);
  http::Port port(options.host, options.port);

  const std::unique_ptr<serving::Service> service = load();
  Metrics metrics(options.model_names.front(), service->model());
  service->observe([&](const serving::Activity& activity) {
    if (options.engine_metrics) metrics.record(activity);
    if (activity.failure) exit_after_failure(*activity.failure);
  });
  Lanes lanes;
  Router router({.service = *service,
                 .lanes = lanes,
                 .metrics = options.engine_metrics ? &metrics : nullptr,
                 .options = options,
                 .model_root = model,
                 .started = std::time(nullptr)},
                std::move(keys));

  std::vector<http::Port::Socket> sockets = port.listen();
  log::info("Ready in {:.2f} s. Serving {} at {}",
            std::chrono::duration<double>(serving::Clock::now() - start).count(),
            options.model_names.front(), port.url());
  http::run_transport(std::move(sockets), router, options.timeouts);
}

}  // namespace quire::server
