#include "base/log.h"
#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/flags/values.h"
#include "cli/request_flags.h"
#include "cli/server_flags.h"
#include "server/server.h"

namespace quire::cli {
namespace {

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
    FlagTable table{server_flags(serving_, server_), request_flags(serving_, server_)};
    engine_flags_.add_to(table);
    table.push_back(other_vllm_flags());
    return table;
  }

  void run(const Parsed& parsed) override {
    engine_flags_.finish();
    if (parsed.model_by_flag) log::warning("--model is deprecated here: write 'quire serve MODEL'");
    server::serve(serving_, server_);
  }

 private:
  serving::Options serving_;
  server::Options server_;
  EngineFlags engine_flags_{serving_};
};

}  // namespace

std::unique_ptr<Command> make_serve() { return std::make_unique<Serve>(); }

}  // namespace quire::cli
