#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/http/timeouts.h"
#include "server/http/tls_options.h"
#include "serving/options.h"
#include "serving/service.h"

namespace quire::server {

// Which web pages may call the server. "*" allows all.
struct CorsOptions {
  std::vector<std::string> origins{"*"};
  std::vector<std::string> methods{"*"};
  std::vector<std::string> headers{"*"};
  bool credentials = false;
};

struct Options {
  std::string host;         // A name or an address. Empty listens on all interfaces.
  uint16_t port = 8000;     // 0 takes a free one. The log gives the URL.
  std::string socket_path;  // Of a Unix socket, which takes the place of those two.
  std::string root_path;    // A prefix that paths may have, such as "/llm". No slash ends it.
  std::vector<std::string> api_keys;  // Any one passes. With none, the server is open.
  CorsOptions cors;
  http::TlsOptions tls;
  http::Timeouts timeouts;
  std::chrono::milliseconds drain_time{0};  // For open requests to finish, after a signal.

  // All are accepted, and replies use the first. Empty takes the model's name.
  std::vector<std::string> model_names;
  std::string response_role = "assistant";
  bool hide_unused_tools = false;        // Keep tools from the template if tool_choice is "none".
  bool label_tokens_by_id = false;       // The default of return_tokens_as_token_ids.
  bool trust_request_templates = false;  // Let a request bring its own chat template.
  bool store_responses = false;          // Keep the Responses API's results for later requests.
  bool prompt_tokens_details = false;    // Report cached tokens in `usage`.
  bool force_include_usage = false;      // Put `usage` on every chunk of a stream.
  bool request_id_headers = false;       // Send X-Request-Id even if the request has none.
  bool engine_metrics = true;            // Export the `vllm:` metrics.
  bool access_log = true;                // Log a line for each reply, but for probes and metrics.

  bool request_log = false;  // Log each request's settings, and at debug level its prompts.
  std::optional<int> max_logged_length;  // Of a prompt, in characters and in tokens.
  std::chrono::milliseconds statistics_interval = std::chrono::seconds(10);
  std::string traces_endpoint;      // Of an OTLP collector. Empty exports no traces.
  bool track_load = false;          // Count open requests for /load.
  bool development_routes = false;  // Those that sleep, wake and reset the cache.
  bool may_sleep = false;
  bool adapter_routes = false;  // Those that load and unload adapters.
};

// Takes the port, loads the model and serves it. Throws an Error if it cannot start. Otherwise it
// ends the process, without waiting for the device: with status 0 on SIGINT or SIGTERM, after
// draining, and with status 1 if the engine fails. Call it before starting any thread.
[[noreturn]] void serve(const serving::Options& serving_options, const Options& options);

// The same, for a service that `load` makes from the model of this name.
using Loader = std::function<std::unique_ptr<serving::Service>()>;
[[noreturn]] void serve(const Loader& load, const std::string& model, Options options);

}  // namespace quire::server
