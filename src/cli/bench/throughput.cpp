#include <nlohmann/json.hpp>

#include "base/log.h"
#include "cli/bench/bench_command.h"
#include "cli/bench/values.h"
#include "cli/flags/values.h"
#include "cli/terminal.h"
#include "hub/settings.h"
#include "serving/model_text.h"

namespace quire::cli {
namespace bench {
namespace {

enum class Dataset { sharegpt, random };

class Throughput final : public BenchCommand {
 public:
  // Of two flags that set one variable, the later row wins.
  FlagTable flags() override {
    return flags_with(
        {"Throughput",
         {
             {"--dataset-name",
              choice(dataset_, {{"sharegpt", Dataset::sharegpt}, {"random", Dataset::random}}),
              "Without --dataset-path, the prompts are random."},
             {"--dataset-path", any_text(dataset_path_, "FILE"), "A ShareGPT file."},
             {"--num-prompts", integer(count_, 1), "Prompts to run."},
             {"--input-len", integer(shape_.input_tokens, 1), "Tokens in each random prompt."},
             {"--output-len", integer(output_tokens_, 1),
              "Tokens in each output: 128, or as in the ShareGPT file."},
             {"--prefix-len", integer(shape_.prefix_tokens, 0),
              "Further tokens that begin every random prompt alike."},
             {"--random-input-len", integer(shape_.input_tokens, 1),
              "As --input-len, and wins over it."},
             {"--random-output-len", integer(random_output_tokens_, 1),
              "As --output-len, for random prompts only."},
             {"--random-prefix-len", integer(shape_.prefix_tokens, 0),
              "As --prefix-len, and wins over it."},
             {"--random-range-ratio", spread(shape_.spread),
              "Random lengths vary by this share, up and down."},
             {"--async-engine", ignored(Shape::toggle)},
             {"--backend", missing(Shape::word, {"vllm"})},
         }});
  }

  void run(const Parsed& /*parsed*/) override {
    const bool from_file = dataset_ == Dataset::sharegpt && !dataset_path_.empty();
    if (!from_file && !dataset_path_.empty())
      throw UsageError("--dataset-name random reads no --dataset-path");
    const std::filesystem::path folder = locate_model();
    Random random(options.seed);
    std::vector<Job> jobs = from_file ? read_jobs(folder, random) : std::vector<Job>();

    serving::LoadedModel model = serving::load_model(folder, options.engine);
    Runner runner(model, sampling, options.seed);
    if (!from_file) {
      shape_.output_tokens =
          random_output_tokens_.value_or(output_tokens_.value_or(shape_.output_tokens));
      runner.check_fits(shape_.longest());
      jobs = random_jobs(count_, shape_, model.vocab_size, random);
    }
    log::info("Running {} prompts {}", count_,
              from_file ? "from " + dataset_path_ : "of random tokens");
    report(runner.run(jobs));
  }

 private:
  std::vector<Job> read_jobs(std::filesystem::path folder, Random& random) const {
    if (!options.tokenizer.empty()) {
      const hub::ModelReference& model = options.engine.model;
      folder = hub::resolve({.name = options.tokenizer, .cache = model.cache, .token = model.token},
                            hub::Files::text);
    }
    return sharegpt_jobs({count_}, hub::expand_home(dataset_path_), serving::read_tokenizer(folder),
                         output_tokens_, random);
  }

  void report(const Measurement& run) const {
    const int64_t tokens = run.prompt_tokens + run.output_tokens;
    print(
        fmt::format("Throughput: {:.2f} requests/s, {:.2f} total tokens/s, {:.2f} output tokens/s\n"
                    "Total num prompt tokens:  {}\nTotal num output tokens:  {}\n",
                    count_ / run.elapsed, tokens / run.elapsed, run.output_tokens / run.elapsed,
                    run.prompt_tokens, run.output_tokens));
    save({{"elapsed_time", run.elapsed},
          {"num_requests", count_},
          {"total_num_tokens", tokens},
          {"requests_per_second", count_ / run.elapsed},
          {"tokens_per_second", tokens / run.elapsed}});
  }

  Dataset dataset_ = Dataset::sharegpt;
  std::string dataset_path_;
  int count_ = 1000;
  RandomShape shape_{.input_tokens = 1024, .output_tokens = 128};
  std::optional<int> output_tokens_;
  std::optional<int> random_output_tokens_;
};

}  // namespace
}  // namespace bench

std::unique_ptr<Command> make_bench_throughput() { return std::make_unique<bench::Throughput>(); }

}  // namespace quire::cli
