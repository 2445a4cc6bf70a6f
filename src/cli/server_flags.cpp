#include "cli/server_flags.h"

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

}  // namespace

FlagGroup server_flags(serving::Options& serving, server::Options& server) {
  return {
      "Server",
      {
          {"--host", any_text(server.host, "HOST"),
           "The address to listen on. The default is all interfaces."},
          {"--port", integer(server.port, 0), "0 takes a free port, which the log names."},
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
          {"--disable-log-stats", inverse_toggle(server.engine_metrics),
           "Leave the engine's figures out of /metrics."},
          {"--disable-uvicorn-access-log", inverse_toggle(server.access_log),
           "Do not log a line for each reply."},
          {"--uvicorn-log-level", access_log_level(server.access_log),
           "From warning up, the same as --disable-uvicorn-access-log."},
      }};
}

}  // namespace quire::cli
