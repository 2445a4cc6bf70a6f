#include "cli/server_flags.h"

#include <chrono>

#include "cli/flags/json_words.h"
#include "cli/flags/values.h"

namespace quire::cli {
namespace {

// vLLM takes these lists as JSON.
Value cors_list(Words& target, std::string placeholder) {
  Value value = list(target, std::move(placeholder));
  value.store = [&target](const Words& words) { target = parse_string_list(words); };
  return value;
}

// The access log is written at the level info.
Value access_log_level(bool& access_log) {
  constexpr size_t kInfo = 2;
  return one_of({"trace", "debug", "info", "warning", "error", "critical"}, "info",
                [&access_log](size_t level) { access_log &= level <= kInfo; });
}

Value seconds(std::chrono::milliseconds& target) {
  using Seconds = std::chrono::duration<double>;
  constexpr int kMost = 1'000'000;
  return word("SECONDS", fmt::format("{:g}", Seconds(target).count()),
              [&target](const std::string& given) {
                const double time = parse_number(given);
                if (time < 0 || time > kMost) throw Error("must be from 0 to {}", int{kMost});
                target = std::chrono::ceil<std::chrono::milliseconds>(Seconds(time));
              });
}

Value path_prefix(std::string& target) {
  return word("PATH", "", [&target](const std::string& given) {
    target = given.starts_with('/') ? given : '/' + given;
    while (target.ends_with('/')) target.pop_back();
  });
}

}  // namespace

FlagGroup server_flags(serving::Options& serving, server::Options& server) {
  using enum server::http::TlsOptions::ClientCertificate;
  return {
      "Server",
      {
          {"--host", any_text(server.host, "HOST"),
           "The address to listen on. The default is all interfaces."},
          {"--port", integer(server.port, 0), "0 takes a free port, which the log names."},
          {"--uds", any_text(server.socket_path, "PATH"),
           "Listen on this Unix socket, in place of a host and a port."},
          {"--root-path", path_prefix(server.root_path),
           "The prefix under which a proxy offers the server. Paths work with it and without."},
          {"--ssl-certfile", any_text(server.tls.certificate, "FILE"),
           "Serve HTTPS with this PEM certificate and its chain."},
          {"--ssl-keyfile", any_text(server.tls.key, "FILE"),
           "Its private key, unless that is in the same file."},
          {"--ssl-ca-certs", any_text(server.tls.authorities, "FILE"),
           "The authorities that may sign a client's certificate."},
          {"--ssl-cert-reqs",
           choice(server.tls.client_certificate,
                  {{"0", unasked}, {"1", optional}, {"2", required}}),
           "A client's certificate is not asked for, optional, or required."},
          {"--ssl-ciphers", any_text(server.tls.ciphers, "LIST"),
           "The ciphers of TLS 1.2, in OpenSSL's notation."},
          {"--api-key", secret(list(server.api_keys, "KEY")),
           "Requests must bring one of these keys.", "VLLM_API_KEY"},
          {"--served-model-name", list(server.model_names, "NAME"),
           "The names that requests may use. Replies use the first. The default is MODEL."},
          {"--allowed-origins", cors_list(server.cors.origins, "ORIGIN"),
           "The web pages that may call the server, as words or as a JSON list."},
          {"--allowed-methods", cors_list(server.cors.methods, "METHOD"),
           "The methods that they may use."},
          {"--allowed-headers", cors_list(server.cors.headers, "HEADER"),
           "The headers that they may send."},
          {"--allow-credentials", toggle(server.cors.credentials), "Let them send cookies."},
          {"--max-num-queued-reqs", integer(serving.queue.sequences, 0),
           "Answer 503 while this many sequences wait or run. 0 sets no bound."},
          {"--max-num-queued-tokens", size(serving.queue.prompt_tokens, 0),
           "Answer 503 while this many prompt tokens await their first output. 0 sets no bound."},
          {"--enable-request-id-headers", toggle(server.request_id_headers),
           "Send X-Request-Id with every reply."},
      }};
}

FlagGroup operation_flags(server::Options& server) {
  return {
      "Operations",
      {
          {"--shutdown-timeout", seconds(server.drain_time),
           "How long open requests may go on after SIGTERM or SIGINT."},
          {"--sse-keep-alive-interval", seconds(server.timeouts.heartbeat),
           "Send a comment on a stream that has been silent this long. 0 sends none."},
          {"--enable-log-requests", toggle(server.request_log),
           "Log each request's settings, and at debug level its prompt."},
          {"--max-log-len", integer(server.max_logged_length, 0),
           "The most characters and token ids to log of a prompt."},
          {"", seconds(server.statistics_interval),
           "The time between lines of statistics. 0 logs none.", "VLLM_LOG_STATS_INTERVAL"},
          {"--disable-log-stats", inverse_toggle(server.engine_metrics),
           "Leave the engine's figures out of the log and out of /metrics."},
          {"--disable-uvicorn-access-log", inverse_toggle(server.access_log),
           "Do not log a line for each reply."},
          {"--uvicorn-log-level", access_log_level(server.access_log),
           "From warning up, the same as --disable-uvicorn-access-log."},
          {"--otlp-traces-endpoint", secret(any_text(server.traces_endpoint, "URL")),
           "Send a span for each request to this OpenTelemetry collector."},
          {"--enable-server-load-tracking", toggle(server.track_load),
           "Serve /load, which counts open requests."},
          {"", toggle(server.development_routes),
           "If 1, serve /sleep, /wake_up, /is_sleeping and /reset_prefix_cache.",
           "VLLM_SERVER_DEV_MODE"},
          {"", toggle(server.adapter_routes),
           "If 1, serve /v1/load_lora_adapter and /v1/unload_lora_adapter.",
           "VLLM_ALLOW_RUNTIME_LORA_UPDATING"},
          {"--enable-sleep-mode", toggle(server.may_sleep), "Let /sleep free the model's memory."},
      }};
}

}  // namespace quire::cli
