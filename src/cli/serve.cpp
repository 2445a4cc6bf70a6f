#include "base/log.h"
#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/flags/json_words.h"
#include "cli/flags/values.h"
#include "cli/request_flags.h"
#include "server/server.h"

namespace quire::cli {
namespace {

// vLLM takes these lists as JSON.
Value cors_list(Words& target, std::string placeholder) {
  Value value = list(target, std::move(placeholder));
  value.store = [&target](const Words& words) { target = parse_string_list(words); };
  return value;
}

FlagGroup other_vllm_flags() {
  return {"Other server flags of vLLM",
          {
              {"--api-server-count", ignored(Shape::word)},
              {"--disable-fastapi-docs", ignored(Shape::toggle)},
              {"--disable-frontend-multiprocessing", ignored(Shape::toggle)},
              {"--disable-log-requests", ignored(Shape::toggle)},
              {"--enable-log-requests", ignored(Shape::toggle)},
              {"--max-log-len", ignored(Shape::word)},

              {"--enable-server-load-tracking", missing(Shape::toggle)},
              {"--enable-sleep-mode", missing(Shape::toggle)},
              {"--otlp-traces-endpoint", missing(Shape::word)},
              {"--headless", missing(Shape::toggle)},
              {"--lora-modules", missing(Shape::words)},
              {"--root-path", missing(Shape::word)},
              {"--shutdown-timeout", missing(Shape::word, {"0"})},
              {"--sse-keep-alive-interval", missing(Shape::word, {"0"})},
              {"--ssl-ca-certs", missing(Shape::word)},
              {"--ssl-certfile", missing(Shape::word)},
              {"--ssl-keyfile", missing(Shape::word)},
              {"--uds", missing(Shape::word)},
          }};
}

class Serve final : public Command {
 public:
  FlagTable flags() override {
    FlagTable table{server_group(), request_flags(serving_, server_)};
    engine_flags_.add_to(table);
    table.push_back(other_vllm_flags());
    return table;
  }

  void run(const Parsed& parsed) override {
    engine_flags_.finish();
    if (parsed.model_by_flag) log::warning("--model is deprecated here: write 'quire serve MODEL'");
    server_.access_log &= logs_at_info_;
    server::serve(serving_, server_);
  }

 private:
  FlagGroup server_group() {
    return {
        "Server",
        {
            {"--host", any_text(server_.host, "HOST"),
             "The address to listen on. The default is all interfaces."},
            {"--port", integer(server_.port, 0), "0 takes a free port, which the log names."},
            {"--api-key", secret(list(server_.api_keys, "KEY")),
             "Requests must bring one of these keys.", "VLLM_API_KEY"},
            {"--served-model-name", list(server_.model_names, "NAME"),
             "The names that requests may use. Replies use the first. The default is MODEL."},
            {"--allowed-origins", cors_list(server_.cors.origins, "ORIGIN"),
             "The web pages that may call the server, as words or as a JSON list."},
            {"--allowed-methods", cors_list(server_.cors.methods, "METHOD"),
             "The methods that they may use."},
            {"--allowed-headers", cors_list(server_.cors.headers, "HEADER"),
             "The headers that they may send."},
            {"--allow-credentials", toggle(server_.cors.credentials), "Let them send cookies."},
            {"--max-num-queued-reqs", integer(serving_.queue.sequences, 0),
             "Answer 503 while this many sequences wait or run. 0 sets no bound."},
            {"--max-num-queued-tokens", size(serving_.queue.prompt_tokens, 0),
             "Answer 503 while this many prompt tokens await their first output. 0 sets no bound."},
            {"--enable-request-id-headers", toggle(server_.request_id_headers),
             "Send X-Request-Id with every reply."},
            {"--disable-log-stats", inverse_toggle(server_.engine_metrics),
             "Leave the engine's figures out of /metrics."},
            {"--disable-uvicorn-access-log", inverse_toggle(server_.access_log),
             "Do not log a line for each reply."},
            {"--uvicorn-log-level",
             choice(logs_at_info_, {{"info", true},
                                    {"debug", true},
                                    {"trace", true},
                                    {"warning", false},
                                    {"error", false},
                                    {"critical", false}}),
             "From warning up, the same as --disable-uvicorn-access-log."},
        }};
  }

  serving::Options serving_;
  server::Options server_;
  bool logs_at_info_ = true;
  EngineFlags engine_flags_{serving_};
};

}  // namespace

std::unique_ptr<Command> make_serve() { return std::make_unique<Serve>(); }

}  // namespace quire::cli
