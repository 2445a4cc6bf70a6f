#include "cli/bench/bench_command.h"

#include "cli/bench/results_file.h"
#include "cli/flags/values.h"

namespace quire::cli::bench {
namespace {

Value temperature(float& target) {
  return word("T", fmt::format("{}", target), [&target](const std::string& given) {
    const double value = parse_number(given);
    if (value != 0 && (value < 0.01 || value > 100)) throw Error("must be 0, or from 0.01 to 100");
    target = static_cast<float>(value);
  });
}

}  // namespace

FlagTable BenchCommand::flags_with(FlagGroup own) {
  FlagTable table{std::move(own),
                  {"Benchmarks",
                   {
                       {"--n", integer(sampling.sequences, 1), "Sequences for each prompt."},
                       {"--temperature", temperature(sampling.temperature), "0 is greedy."},
                       {"--output-json", output_file(output_), "Also save the results here."},
                       {"--disable-detokenize", ignored(Shape::toggle)},
                       {"--disable-log-stats", ignored(Shape::toggle)},
                       {"--profile", missing(Shape::toggle)},
                       {"--use-beam-search", missing(Shape::toggle)},
                   }}};
  engine_flags_.add_to(table);
  return table;
}

std::filesystem::path BenchCommand::locate_model() {
  engine_flags_.finish();
  if (!options.engine.adapters.at_start.empty())
    throw UsageError("--lora-modules does not apply here: measure adapters with `bench serve`");
  if (options.engine.parallel.replicas > 1)
    throw UsageError(
        "--data-parallel-size does not apply here: measure replicas with `bench serve`");
  return serving::locate_model(options.engine);
}

void BenchCommand::save(const Json& results) const {
  if (!output_.empty()) save_results(output_, results);
}

}  // namespace quire::cli::bench
