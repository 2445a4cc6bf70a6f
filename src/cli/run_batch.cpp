#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/flags/values.h"
#include "cli/request_flags.h"
#include "server/batch/run.h"

namespace quire::cli {
namespace {

// A signed URL is a secret, so the message does not repeat it.
void check_path(std::string_view flag, const std::string& path) {
  if (path.empty()) throw UsageError("{} is required", flag);
  if (path.find("://") != std::string::npos)
    throw UsageError("{} is a URL, which is not supported: name a file, or - for a pipe", flag);
}

FlagGroup other_vllm_flags() {
  return {"Other batch flags of vLLM",
          {
              {"--disable-log-requests", ignored(Shape::toggle)},
              {"--disable-log-stats", ignored(Shape::toggle)},
              {"--enable-log-requests", ignored(Shape::toggle)},
              {"--host", ignored(Shape::word)},
              {"--max-log-len", ignored(Shape::word)},
              {"--output-tmp-dir", ignored(Shape::word)},
              {"--port", ignored(Shape::word)},
              {"--url", ignored(Shape::word)},

              {"--enable-metrics", missing(Shape::toggle)},
          }};
}

class RunBatch final : public Command {
 public:
  FlagTable flags() override {
    FlagTable table{batch_group(), request_flags(serving_, server_)};
    engine_flags_.add_to(table);
    table.push_back(other_vllm_flags());
    return table;
  }

  void run(const Parsed& /*parsed*/) override {
    check_path("--input-file", paths_.input);
    check_path("--output-file", paths_.output);
    engine_flags_.finish(server_.model_names);
    server::batch::run(paths_, serving_, server_);
  }

 private:
  FlagGroup batch_group() {
    return {"Batch",
            {
                {"--input-file -i", any_text(paths_.input, "FILE"),
                 "The requests, one JSON object on each line. - reads standard input."},
                {"--output-file -o", any_text(paths_.output, "FILE"),
                 "Gets a line for each request, as it finishes. - writes to standard output."},
                {"--served-model-name", list(server_.model_names, "NAME"),
                 "The names that requests may use. Results use the first. The default is MODEL."},
            }};
  }

  server::batch::Paths paths_;
  serving::Options serving_;
  server::Options server_;
  EngineFlags engine_flags_{serving_};
};

}  // namespace

std::unique_ptr<Command> make_run_batch() { return std::make_unique<RunBatch>(); }

}  // namespace quire::cli
