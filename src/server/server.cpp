#include "server/server.h"

#include <chrono>
#include <ctime>
#include <deque>
#include <optional>

#include "base/log.h"
#include "base/machine.h"
#include "server/http/port.h"
#include "server/http/transport.h"
#include "server/metrics.h"
#include "server/operations.h"
#include "server/otlp/exporter.h"
#include "server/router.h"
#include "server/shutdown.h"
#include "server/statistics_log.h"
#include "server/workers.h"

namespace quire::server {
namespace {

// The longest that the last spans may hold up the exit.
constexpr std::chrono::seconds kTraceFlushTime{1};

void warn_if_open(const Options& options) {
  const bool everywhere = options.host.empty() || options.host == "0.0.0.0" || options.host == "::";
  if (everywhere && options.socket_path.empty() && options.api_keys.empty()) {
    log::warning(
        "The server will listen on all interfaces with no API key, so anyone who can reach this "
        "machine can use it. Set --api-key, or --host 127.0.0.1.");
  }
}

std::optional<http::TlsContext> load_tls(const http::TlsOptions& options) {
  const bool wanted = !options.certificate.empty() || !options.key.empty() ||
                      !options.authorities.empty() || !options.ciphers.empty() ||
                      options.client_certificate != http::TlsOptions::ClientCertificate::unasked;
  if (!wanted) return std::nullopt;
  return http::TlsContext(options);
}

std::unique_ptr<otlp::Exporter> start_traces(const std::string& endpoint) {
  if (endpoint.empty()) return nullptr;
  return std::make_unique<otlp::Exporter>(otlp::read_settings(endpoint));
}

// One for each replica, or none.
std::deque<StatisticsLog> start_statistics(const Options& options, int replicas) {
  std::deque<StatisticsLog> logs;
  if (!options.engine_metrics || options.statistics_interval.count() == 0) return logs;
  for (int replica = 0; replica < replicas; ++replica)
    logs.emplace_back(replica, options.statistics_interval);
  return logs;
}

http::Port take_port(const Options& options) {
  if (options.socket_path.empty()) return {options.host, options.port};
  return http::Port(options.socket_path);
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
  const std::optional<http::TlsContext> tls = load_tls(options.tls);
  const std::unique_ptr<otlp::Exporter> traces = start_traces(options.traces_endpoint);
  warn_if_open(options);
  http::Port port = take_port(options);
  if (port.file()) before_exit([file = *port.file()] { file.remove(); });

  const std::unique_ptr<serving::Service> service = load();
  Metrics metrics(options.model_names.front(), service->model());
  std::deque<StatisticsLog> statistics = start_statistics(options, service->model().replicas);
  service->observe([&](const serving::Activity& activity) {
    if (options.engine_metrics) metrics.record(activity);
    if (!statistics.empty()) statistics[activity.replica].record(activity);
    if (activity.failure) exit_after_failure(*activity.failure);
  });
  Lanes lanes;
  Operations operations{.metrics = metrics, .traces = traces.get()};
  Router router({.service = *service,
                 .lanes = lanes,
                 .metrics = options.engine_metrics ? &metrics : nullptr,
                 .options = options,
                 .model_root = model,
                 .started = std::time(nullptr),
                 .operations = &operations},
                std::move(keys));

  std::vector<http::Port::Socket> sockets = port.listen();
  before_stopping([&] {
    operations.open_requests.drain(options.drain_time);
    if (traces) traces->flush(kTraceFlushTime);
  });
  log::info("Ready in {:.2f} s. Serving {} at {}",
            std::chrono::duration<double>(serving::Clock::now() - start).count(),
            options.model_names.front(), port.url(tls.has_value()));
  http::run_transport(std::move(sockets), router, options.timeouts, tls ? &*tls : nullptr);
}

}  // namespace quire::server
