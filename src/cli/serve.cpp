#include "base/log.h"
#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/flags/values.h"
#include "cli/request_flags.h"
#include "cli/server_flags.h"
#include "server/server.h"
#include "server/shutdown.h"
#include "serving/ranks/launcher.h"

namespace quire::cli {
namespace {

FlagGroup other_vllm_flags() {
  return {"Other server flags of vLLM",
          {
              {"--api-server-count", ignored(Shape::word)},
              {"--disable-fastapi-docs", ignored(Shape::toggle)},
              {"--disable-frontend-multiprocessing", ignored(Shape::toggle)},
              {"--disable-log-requests", ignored(Shape::toggle)},

              {"--enable-ssl-refresh", missing(Shape::toggle)},
          }};
}

class Serve final : public Command {
 public:
  FlagTable flags() override {
    FlagTable table{server_flags(serving_, server_), operation_flags(server_),
                    request_flags(serving_, server_)};
    table.front().flags.push_back(
        {"--headless", toggle(is_headless_),
         "On every node but the first: run its ranks, and serve nothing."});
    engine_flags_.add_to(table);
    table.push_back(other_vllm_flags());
    return table;
  }

  void run(const Parsed& parsed) override {
    engine_flags_.finish(server_.model_names, is_headless_);
    if (parsed.model_by_flag) log::warning("--model is deprecated here: write 'quire serve MODEL'");
    if (is_headless_) {
      server::exit_on_signals();
      serving::run_node(serving_.engine);
    }
    server::serve(serving_, server_);
  }

 private:
  serving::Options serving_;
  server::Options server_;
  bool is_headless_ = false;
  EngineFlags engine_flags_{serving_};
};

}  // namespace

std::unique_ptr<Command> make_serve() { return std::make_unique<Serve>(); }

}  // namespace quire::cli
